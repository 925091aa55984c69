"""Answers while they are being written: which token each takes next, and when it is finished."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from random import Random

from torch import Tensor

from ditto.data.examples import Prompt
from ditto.data.vocabulary import Vocabulary
from ditto.generation.decoding import Decoding, forbid
from ditto.generation.interface import Completion, Finish
from ditto.text.certainty import loop_is_certain
from ditto.text.loops import find_loop

# Counted in written tokens, so that where an answer stops depends on neither its batch nor its drafts.
_FIRST_LOOP_CHECK, _LOOP_CHECK_EVERY = 100, 25


class Answer:
    """One prompt and what has been written after it. `tokens` holds both."""

    def __init__(self, prompt: Prompt, rng: Random) -> None:
        self.prompt = prompt
        self.tokens = list(prompt.tokens)
        self.finish: Finish | None = None
        self._rng = rng
        self._quantiles: list[float] = []

    @property
    def length(self) -> int:
        return len(self.tokens) - len(self.prompt.tokens)

    @property
    def written(self) -> list[int]:
        return self.tokens[len(self.prompt.tokens) :]

    def quantile(self, place: int) -> float:
        """The random number for the token at this place of the answer, however often it is asked for."""
        while len(self._quantiles) <= place:
            self._quantiles.append(self._rng.random())
        return self._quantiles[place]


@dataclass(frozen=True)
class Writer:
    """Applies the decoding settings to answers, whichever loop computes their logits."""

    decoding: Decoding
    vocabulary: Vocabulary
    ends: Collection[int]
    on_finish: Callable[[], object]

    def choose(self, logits: Tensor, places: Sequence[tuple[Answer, list[int]]]) -> list[int]:
        """A token for each row of logits [places, vocabulary]. A place is the end of an answer plus drafted tokens."""
        quantiles = []
        for row, (answer, drafted) in enumerate(places):
            length = answer.length + len(drafted)
            if length < self.decoding.min_new_tokens:
                forbid(logits[row], self.ends)
            if self.decoding.has_fixes:
                self.decoding.fix(logits[row], answer.tokens + drafted, self.vocabulary)
            quantiles.append(answer.quantile(length))
        return self.decoding.pick_all(logits, quantiles)

    def write(self, answer: Answer, token: int) -> None:
        if token in self.ends:
            answer.finish = "end"
        else:
            answer.tokens.append(token)
            if answer.length >= self.decoding.new_tokens:
                answer.finish = "length"
            elif self._is_stuck(answer):
                answer.finish = "loop"
        if answer.finish:
            self.on_finish()

    def completion(self, answer: Answer) -> Completion:
        written, finish = answer.written, answer.finish or "length"
        if self.decoding.cut_at_loop and (loop := find_loop("".join(pieces := self.vocabulary.pieces(written)))):
            written, finish = written[: bisect_right(list(accumulate(map(len, pieces))), loop.onset)], "end"
        return Completion(self.vocabulary.decode_after(answer.prompt.tokens, written), written, finish)

    def _is_stuck(self, answer: Answer) -> bool:
        is_due = answer.length >= _FIRST_LOOP_CHECK and answer.length % _LOOP_CHECK_EVERY == 0
        if not (self.decoding.stop_at_loop and is_due):
            return False
        return loop_is_certain(self.vocabulary.decode_after(answer.prompt.tokens, answer.written))

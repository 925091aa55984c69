"""FTPO's rows: a looping answer up to the first word of its second copy, which alone is scored."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate

from ditto.data.examples import Prompt, Row
from ditto.data.vocabulary import Vocabulary
from ditto.recipe.sources.mining import mine_answers
from ditto.recipe.stream import Update
from ditto.seeding import rng_for
from ditto.text.loops import find_loop


@dataclass(frozen=True)
class LoopOnsets:
    """One row for each example. Of each round of `per_round` answers, those that loop come `reuse` times."""

    new_tokens: int
    per_round: int
    reuse: int
    batch_size: int

    def rows(self, update: Update) -> list[list[Row]]:
        waiting = update.memory.queues.get("onsets") or self._next_round(update)
        rows, update.memory.queues["onsets"] = waiting[: update.size], waiting[update.size :]
        return update.deal(rows)

    def _next_round(self, update: Update) -> list[Row]:
        answers = mine_answers(update, self.per_round, self.new_tokens, self.batch_size)
        rows = [row for prompt, answer in answers if (row := onset_row(prompt, answer.tokens, update.vocabulary))]
        update.memory.counts["stuck_answers"] += len(rows)
        rng = rng_for(update.seed, update.step, "order of onsets")
        return [row for _ in range(self.reuse) for row in rng.sample(rows, len(rows))]


def onset_row(prompt: Prompt, answer: list[int], vocabulary: Vocabulary) -> Row | None:
    """None if the answer has no loop, or one with no word."""
    pieces = vocabulary.pieces(answer)
    if not (loop := find_loop("".join(pieces))):
        return None
    onset = bisect_right(list(accumulate(map(len, pieces))), loop.onset)
    word = next((index for index in range(onset, len(answer)) if any(map(str.isalpha, pieces[index]))), None)
    if word is None:
        return None
    tokens = prompt.tokens + answer[: word + 1]
    return Row(tokens, len(tokens) - 1, prompt.source)

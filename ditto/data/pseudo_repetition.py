"""Pseudo-repetitive rows: a unit of real text, after the sentence before it, repeated until the row is full."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise
from random import Random
from typing import NamedTuple

from ditto.data.examples import NO_COPY, Example, Row
from ditto.data.vocabulary import Vocabulary
from ditto.text.sentences import sentence_ends
from ditto.text.words import word_ends

_WORDS_PER_UNIT = {"word": (1, 1), "phrase": (2, 5)}


class _Unit(NamedTuple):
    span: range
    context: range
    tokens: list[int]


class RepeatableText:
    """An example, with the sentences that were found in it."""

    def __init__(self, example: Example, vocabulary: Vocabulary) -> None:
        self.example, self._vocabulary = example, vocabulary
        self._pieces = {
            span: vocabulary.pieces(example.tokens[span.start : span.stop]) for span in vocabulary.spans(example)
        }
        self._sentences: list[_Unit] = []
        self.sentences: list[str] = []
        for span, pieces in self._pieces.items():
            context = range(span.start, span.start)
            for start, end in pairwise([span.start, *_token_ends(span, pieces, sentence_ends("".join(pieces)))]):
                text = "".join(pieces[start - span.start : end - span.start]).strip()
                if any(map(str.isalnum, text)):
                    self._sentences.append(_Unit(span, context, example.tokens[start:end]))
                    self.sentences.append(text)
                context = range(start, end)

    def row(self, kinds: Sequence[str], length: int | None, limit: int, free_repeats: int, rng: Random) -> Row | None:
        """A row of a random one of the kinds of unit that the example has, or None if it has none.

        The row is `length` long (the example's own length if None), and longer where two penalised copies need it,
        but never longer than `limit`.
        """
        for kind in rng.sample(list(kinds), len(kinds)):
            units = self._sentences if kind == "sentence" else self._small_units(kind, rng)
            # A first sentence has no context and may be the tail of one that packing cut, so it is the last resort.
            for unit in sorted(units, key=lambda unit: (not unit.context, rng.random())):
                if row := self._fill(unit, length, limit, free_repeats):
                    return row
        return None

    def _small_units(self, kind: str, rng: Random) -> list[_Unit]:
        if kind == "line":
            breaks = self._vocabulary.line_break
            return [
                _Unit(span, range(context.start, context.stop + len(tokens)), breaks)
                for span, context, tokens in self._sentences
                if breaks
            ]
        if not self._pieces:
            return []
        span, pieces = rng.choice(list(self._pieces.items()))
        ends = _token_ends(span, pieces, word_ends("".join(pieces)))
        words = rng.randint(*_WORDS_PER_UNIT[kind])
        if len(ends) <= words:
            return []
        first = rng.randrange(len(ends) - words)
        context = range(ends[first - 16] if first >= 16 else span.start, ends[first])
        return [_Unit(span, context, self.example.tokens[ends[first] : ends[first + words]])]

    def _fill(self, unit: _Unit, length: int | None, limit: int, free_repeats: int) -> Row | None:
        tokens, period = self.example.tokens, len(unit.tokens)
        prompt = tokens[: self._vocabulary.prompt_length(self.example, unit.span)]
        context = prompt + tokens[unit.context.start : unit.context.stop]
        # Nothing predicts a causal row's first token, so a first copy that stands there serves as context.
        if not context and self.example.source is None:
            context = unit.tokens
        first_penalised = len(context) + period * (1 + free_repeats)
        total = min(max(len(prompt) + length if length else len(tokens), first_penalised + 2 * period), limit)
        if total < first_penalised + period:
            return None
        row = (context + unit.tokens * (total // period + 1))[:total]
        previous = [at - period if at >= first_penalised else NO_COPY for at in range(total)]
        return Row(row, len(context), self.example.source, previous)


def _token_ends(span: range, pieces: list[str], character_ends: list[int]) -> list[int]:
    """The position after the token in which each character offset falls."""
    offsets = list(accumulate(map(len, pieces)))
    return list(dict.fromkeys(span.start + bisect_left(offsets, end) + 1 for end in character_ends))

"""Pseudo-repetitive rows: a unit of real text, after the sentence before it, repeated until the row is full."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from ditto import ranks
from ditto.data.examples import NO_COPY, Example, Row
from ditto.data.sentences import SplitExample
from ditto.data.vocabulary import Vocabulary
from ditto.models.structure import base_of, position_limit
from ditto.recipe.stream import Update
from ditto.seeding import rng_for

logger = logging.getLogger(__name__)

_WORDS_PER_UNIT = {"word": (1, 1), "phrase": (2, 5)}
_CONTEXT_WORDS = 16


@dataclass(frozen=True)
class PseudoRepetition:
    """Turns a `share` of the update's examples into rows. See `RepeatableText.row` for the other settings."""

    share: float
    units: Sequence[str]
    length: int | None
    free_repeats: int

    def rows(self, update: Update) -> list[list[Row]]:
        limit = position_limit(base_of(update.model).config)
        rows: list[list[Row]] = [[] for _ in update.micro_batches]
        skipped = 0
        for batch_rows, examples in zip(rows, update.micro_batches, strict=True):
            for example in examples:
                text, rng = (
                    RepeatableText(example, update.vocabulary),
                    rng_for(update.seed, update.step, example.tokens),
                )
                is_chosen = rng.random() < self.share
                row = text.row(self.units, self.length, limit, self.free_repeats, rng) if is_chosen else None
                if row:
                    batch_rows.append(row)
                skipped += (is_chosen and not row) or ("sentence" in self.units and not text.sentences)
        _count_skipped(sum(ranks.gather(skipped)), update)
        return rows


def _count_skipped(skipped: int, update: Update) -> None:
    if skipped and not update.memory.counts["skipped_rows"] and ranks.is_main():
        logger.warning("%d rows have no usable sentence to repeat. The log counts such rows as skipped_rows.", skipped)
    update.memory.counts["skipped_rows"] += skipped


class _Unit(NamedTuple):
    """The tokens to repeat, the positions of their context, and the span that both come from."""

    span: range
    context: range
    tokens: list[int]


class RepeatableText(SplitExample):
    """An example from which rows are made."""

    def __init__(self, example: Example, vocabulary: Vocabulary) -> None:
        super().__init__(example, vocabulary)
        self._example, self._vocabulary = example, vocabulary

    def row(self, kinds: Sequence[str], length: int | None, limit: int, free_repeats: int, rng: Random) -> Row | None:
        """A row of a random one of the kinds of unit that the example has, or None if it has none.

        The row is `length` long (the example's own length if None), and longer where two penalised copies need it,
        but never longer than `limit`. The first `free_repeats` repeats carry no loss.
        """
        for kind in rng.sample(list(kinds), len(kinds)):
            # A first sentence has no context and may be the tail of one that packing cut, so it is the last resort.
            for unit in sorted(self._units(kind, rng), key=lambda unit: (not unit.context, rng.random())):
                if row := self._fill(unit, length, limit, free_repeats):
                    return row
        return None

    def _units(self, kind: str, rng: Random) -> list[_Unit]:
        tokens, line_break = self._example.tokens, self._vocabulary.line_break
        if kind == "sentence":
            return [_Unit(span, context, tokens[at.start : at.stop]) for _, at, context, span in self.sentences]
        if kind == "line":
            sentences = self.sentences if line_break else []
            return [_Unit(span, range(context.start, at.stop), line_break) for _, at, context, span in sentences]
        if not self.spans:
            return []
        span = rng.choice(self.spans)
        ends, words = self.word_ends(span), rng.randint(*_WORDS_PER_UNIT[kind])
        if len(ends) <= words:
            return []
        first = rng.randrange(len(ends) - words)
        context_start = ends[first - _CONTEXT_WORDS] if first >= _CONTEXT_WORDS else span.start
        return [_Unit(span, range(context_start, ends[first]), tokens[ends[first] : ends[first + words]])]

    def _fill(self, unit: _Unit, length: int | None, limit: int, free_repeats: int) -> Row | None:
        example, period = self._example, len(unit.tokens)
        prompt = example.tokens[: self._vocabulary.prompt_length(example, unit.span)]
        context = prompt + example.tokens[unit.context.start : unit.context.stop]
        # Nothing predicts a causal row's first token, so a first copy that stands there serves as context.
        if not context and example.source is None:
            context = unit.tokens
        first_penalised = len(context) + period * (1 + free_repeats)
        wanted = len(prompt) + length if length else len(example.tokens)
        total = min(max(wanted, first_penalised + 2 * period), limit)
        if total < first_penalised + period:
            return None
        tokens = (context + unit.tokens * (total // period + 1))[:total]
        previous = [position - period if position >= first_penalised else NO_COPY for position in range(total)]
        return Row(tokens, len(context), example.source, previous)

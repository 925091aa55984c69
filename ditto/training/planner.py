"""Asking a recipe's sources for each update's rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from ditto import ranks
from ditto.data.examples import Example, Row, examples_in_batch
from ditto.data.vocabulary import Vocabulary
from ditto.models.structure import end_ids, is_seq2seq
from ditto.recipe.stream import Memory, Stream, Update
from ditto.seeding import fingerprint

_REMEMBERED_EXAMPLES = 32


class Planner:
    """Turns collated batches back into examples, and keeps the sources' memory."""

    def __init__(self, model: nn.Module, tokenizer: Any, seed: int, memory: Memory) -> None:
        self.memory = memory
        self._model, self._seed, self.ends = model, seed, end_ids(model, tokenizer)
        self._vocabulary = Vocabulary(tokenizer, self.ends)

    def begin_update(self, batches: Sequence[Mapping[str, Any]], step: int) -> Update:
        micro_batches = [list(examples_in_batch(batch, is_seq2seq(self._model))) for batch in batches]
        mine = [example for examples in micro_batches for example in examples]
        sizes, samples = zip(*ranks.gather((len(mine), self._sample(mine, step))), strict=True)
        latest = self._sample([example for sample in samples for example in sample], step)
        self.memory.examples = (latest + self.memory.examples)[:_REMEMBERED_EXAMPLES]
        return Update(
            self._model, self._vocabulary, self.ends, self._seed, step, micro_batches, sum(sizes), self.memory
        )

    def _sample(self, examples: list[Example], step: int) -> list[Example]:
        """By hash, so that neither the order of the examples nor their split over ranks matters."""
        order = sorted(examples, key=lambda example: fingerprint(self._seed, step, example.tokens, example.source))
        return order[:_REMEMBERED_EXAMPLES]


def rows_of(stream: Stream, update: Update) -> list[list[Row]]:
    """For each micro-batch, the rows of all the stream's sources."""
    by_source = [source.rows(update) for source in stream.sources]
    return [[row for rows in parts for row in rows] for parts in zip(*by_source, strict=True)]

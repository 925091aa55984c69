"""Asking a recipe's sources for each update's rows."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import count as counting_from
from math import gcd
from pathlib import Path
from typing import Any

from torch import nn
from torch.utils.data import IterableDataset

from ditto import ranks
from ditto.data.examples import Example, Row, examples_in_batch
from ditto.data.vocabulary import Vocabulary
from ditto.models.structure import end_ids, is_seq2seq
from ditto.recipe.stream import Memory, Stream, Update
from ditto.seeding import fingerprint
from ditto.storage import Json, to_json, write_atomically

_REMEMBERED_EXAMPLES = 32


@dataclass
class Planner:
    """Turns collated batches back into examples, and keeps the sources' memory.

    Attributes:
        keep_prompts: count an example with no label as a prompt.
        loader: the trainer's, whose data set is read ahead for prompts.
        folder: where mined rows are written for people to read.
    """

    model: nn.Module
    tokenizer: Any
    seed: int
    memory: Memory
    keep_prompts: bool = False
    loader: Any = None
    folder: Path | None = None

    def __post_init__(self) -> None:
        self.ends = end_ids(self.model, self.tokenizer)
        self._vocabulary = Vocabulary(self.tokenizer, self.ends)

    def begin_update(self, batches: Sequence[Mapping[str, Any]], step: int, steps: int) -> Update:
        micro_batches = list(map(self._examples, batches))
        mine = [example for examples in micro_batches for example in examples]
        sizes, samples = zip(*ranks.gather((len(mine), self._sample(mine, step))), strict=True)
        latest = self._sample([example for sample in samples for example in sample], step)
        self.memory.examples = (latest + self.memory.examples)[:_REMEMBERED_EXAMPLES]
        return Update(
            model=self.model,
            vocabulary=self._vocabulary,
            ends=self.ends,
            seed=self.seed,
            step=step,
            micro_batches=micro_batches,
            size=sum(sizes),
            memory=self.memory,
            steps=steps,
            look_ahead=self._look_ahead,
            keep=lambda name, records: self._keep(f"{name}-{step}.jsonl", records),
        )

    def _examples(self, batch: Mapping[str, Any]) -> list[Example]:
        return list(examples_in_batch(batch, is_seq2seq(self.model), self.keep_prompts))

    def _sample(self, examples: list[Example], step: int) -> list[Example]:
        """By hash, so that neither the order of the examples nor their split over ranks matters."""
        order = sorted(examples, key=lambda example: fingerprint(self.seed, step, example.tokens, example.source))
        return order[:_REMEMBERED_EXAMPLES]

    def _look_ahead(self, first: int, count: int) -> list[Example]:
        """A data set that streams cannot be read ahead, and gives its latest examples."""
        dataset: Any = getattr(self.loader, "dataset", None)
        if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
            return self.memory.examples[:count]
        size = len(dataset)
        # A stride with no factor in common with the size visits every row once, and needs no list of them.
        stride = next(
            stride for stride in counting_from(fingerprint(self.seed, "stride") % size) if gcd(stride, size) == 1
        )
        indices = [(self.seed + stride * number) % size for number in range(first, first + min(count, size))]
        examples = [self._examples(self.loader.collate_fn([self.loader.dataset[index]])) for index in indices]
        return ranks.gather([example for packed in examples for example in packed][:count])[0]

    def _keep(self, name: str, records: list[Json]) -> None:
        if self.folder and records and ranks.is_main():
            write_atomically(self.folder / name, "".join(to_json(record) + "\n" for record in records))


def rows_of(stream: Stream, update: Update) -> list[list[Row]]:
    """For each micro-batch, the rows of all the stream's sources."""
    by_source = [source.rows(update) for source in stream.sources]
    return [[row for rows in parts for row in rows] for parts in zip(*by_source, strict=True)]

"""A recipe is a list of streams: rows from some sources, the loss terms that read them, and how they are averaged."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeVar

from torch import nn

from ditto import ranks
from ditto.data.examples import NO_COPY, Example, Row
from ditto.data.vocabulary import Vocabulary
from ditto.recipe.term import LossTerm, Read
from ditto.recipe.token_usage import TokenUsage
from ditto.storage import Json

T = TypeVar("T")


@dataclass
class Memory:
    """What sources keep between updates. It is the same on every rank, and is saved with each checkpoint.

    Attributes:
        examples: a sample of the latest examples of all ranks, as material for prompts and made-up rows.
        queues: rows that a source has made ahead, under a name of its choice.
        counts: running counts, which go to the training log.
        usage: how often mined rows and the data have each token, if a source counts that.
    """

    examples: list[Example] = field(default_factory=list)
    queues: dict[str, list[Row]] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    usage: TokenUsage = field(default_factory=TokenUsage)


@dataclass(frozen=True)
class Update:
    """What a source knows of the optimizer step that it makes rows for.

    Seed every choice by `seed`, `step` and the examples' content, never by their order. A run is then the same under
    any accumulation, on any number of processes and after a resume.

    Attributes:
        ends: the tokens that end a text.
        micro_batches: this rank's examples.
        size: the number of examples on all ranks.
        steps: the length of the run, in updates.
        look_ahead: (first, count) -> those examples of an endless shuffle of the training set, the same on every rank.
        keep: writes records to a file of that name, for a person to read.
    """

    model: nn.Module
    vocabulary: Vocabulary
    ends: Collection[int]
    seed: int
    step: int
    micro_batches: list[list[Example]]
    size: int
    memory: Memory
    steps: int = 1
    look_ahead: Callable[[int, int], list[Example]] = lambda first, count: []
    keep: Callable[[str, list[Json]], None] = lambda name, records: None

    def deal(self, items: Sequence[T]) -> list[list[T]]:
        """Of items that every rank has alike, this rank's share for each of its micro-batches."""
        mine, count = items[ranks.rank() :: ranks.world_size()], len(self.micro_batches)
        return [list(mine[index::count]) for index in range(count)]


class RowSource(Protocol):
    """One kind of training row."""

    def rows(self, update: Update) -> list[list[Row]]:
        """The rows for each of this rank's micro-batches."""
        ...


@dataclass(frozen=True)
class Stream:
    """Rows that go through the model together.

    Attributes:
        sources: where they come from. With none, the stream reads the user's own batches as they were collated.
        normalize: divide the summed loss by all the rows' scored tokens, or by the penalised ones alone.
        updates: take part in all updates, in the share `mix` that penalises, or in the others.
        reference: the reference model is the model as training found it, or the model as it is now.
        passes: how often each batch of rows comes. Above 0, what the frozen weights make of it is computed only once.
        accompanies: run only in updates in which the stream before this one has rows.
        look_back: the fact `times_written` counts only so many of a row's latest tokens.
    """

    sources: Sequence[RowSource]
    terms: Sequence[LossTerm]
    normalize: Literal["tokens", "repeats"] = "tokens"
    updates: Literal["all", "penalty", "plain"] = "all"
    reference: Literal["original", "current"] = "original"
    passes: int = 0
    accompanies: bool = False
    look_back: int | None = None

    @property
    def reads(self) -> set[Read]:
        return {read for term in self.terms for read in term.reads}

    def takes_part(self, is_penalty_update: bool) -> bool:
        return self.updates in ("all", "penalty" if is_penalty_update else "plain")

    def count_tokens(self, rows: Sequence[Row]) -> int:
        """These rows' part of the denominator."""
        if self.normalize == "repeats":
            return sum(position != NO_COPY for row in rows for position in row.previous)
        return sum(len(row.tokens) - row.start for row in rows)


def needs_reference(recipe: Sequence[Stream]) -> bool:
    """Whether the model as training found it must be kept."""
    return any(term.needs_reference for stream in recipe if stream.reference == "original" for term in stream.terms)


def has_penalised(recipe: Sequence[Stream], log: Sequence[Json]) -> bool:
    """Whether a penalty met any token. A term's key is in the log only where it did."""
    keys = {f"{term.name}_loss" for stream in recipe for term in stream.terms if term.is_penalty}
    return any(keys & entry.keys() for entry in log)


def log_keys(recipe: Sequence[Stream]) -> list[str]:
    return list(dict.fromkeys(key for stream in recipe for term in stream.terms for key in term.log_keys))

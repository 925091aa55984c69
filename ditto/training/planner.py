"""Deciding which rows each update trains on.

Every choice follows from the seed, the step and the examples themselves, never from their order, so a run is the
same under any accumulation, on any number of processes and after a resume.
"""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from math import ceil
from typing import Any

from torch import nn

from ditto import ranks
from ditto.data.copy_rows import copy_row
from ditto.data.examples import Example, Row, examples_in_batch
from ditto.data.pseudo_repetition import RepeatableText
from ditto.data.vocabulary import Vocabulary
from ditto.models.structure import base_of, end_ids, is_seq2seq, position_limit
from ditto.seeding import fingerprint, rng_for
from ditto.storage import check_version, to_json
from ditto.training.config import DittoConfig
from ditto.training.mining import Miner

logger = logging.getLogger(__name__)

_REMEMBERED_EXAMPLES = 32
_SENTENCE_SOURCES = 3


@dataclass
class Plan:
    """One micro-batch's work. None means that the update has no rows of that kind on any rank."""

    learns_data: bool
    penalty_rows: list[Row] | None = None
    copy_rows: list[Row] | None = None


@dataclass
class _Memory:
    """What a checkpoint must keep. It is the same on every rank."""

    examples: list[Example] = field(default_factory=list)
    mined: list[Row] = field(default_factory=list)
    skipped_rows: int = 0


class Planner:
    def __init__(
        self, model: nn.Module, tokenizer: Any, config: DittoConfig, seed: int, saved: str | None = None
    ) -> None:
        self._config, self._seed = config, seed
        self._seq2seq, self._limit = is_seq2seq(model), position_limit(base_of(model).config)
        ends = end_ids(model, tokenizer)
        self._vocabulary = Vocabulary(tokenizer, ends)
        self._miner = Miner(model, self._vocabulary, ends, config)
        self._memory = _Memory() if saved is None else _restore(saved)

    @property
    def skipped_rows(self) -> int:
        """How many examples of penalty updates had no usable sentence."""
        return self._memory.skipped_rows

    def saved(self) -> str:
        return to_json(asdict(self._memory))

    def plan(self, batches: Sequence[Mapping[str, Any]], step: int) -> list[Plan]:
        config = self._config
        examples = [list(examples_in_batch(batch, self._seq2seq)) for batch in batches]
        size = self._remember([example for batch in examples for example in batch], step)
        penalises = config.penalty_updates(step + 1) > config.penalty_updates(step)
        plans = [Plan(learns_data=not penalises or config.combine) for _ in batches]
        if penalises:
            pseudo = self._pseudo_rows(examples, step)
            mined = _deal(self._mined_rows(ceil(size * config.mined_share), step), len(plans))
            for plan, *rows in zip(plans, pseudo, mined, strict=True):
                plan.penalty_rows = [row for kind in rows for row in kind]
        # A summariser's right repeats are those of its article, and its own data is full of them.
        if config.copy_share and plans[0].learns_data and not self._seq2seq:
            for plan, indices in zip(plans, _deal(range(ceil(size * config.copy_share)), len(plans)), strict=True):
                plan.copy_rows = [self._copy_row(step, index) for index in indices]
        return plans

    def _remember(self, examples: list[Example], step: int) -> int:
        """Keep a sample of the latest examples as material for prompts and copy rows. Returns the global batch size."""

        def sample(candidates: list[Example]) -> list[Example]:
            order = sorted(
                candidates, key=lambda example: fingerprint(self._seed, step, example.tokens, example.source)
            )
            return order[:_REMEMBERED_EXAMPLES]

        if not (self._config.mined_share or self._config.copy_share):
            return 0
        sizes, samples = zip(*ranks.gather((len(examples), sample(examples))), strict=True)
        latest = sample([example for part in samples for example in part])
        self._memory.examples = (latest + self._memory.examples)[:_REMEMBERED_EXAMPLES]
        return int(sum(sizes))

    def _pseudo_rows(self, examples: list[list[Example]], step: int) -> list[list[Row]]:
        config = self._config
        rows: list[list[Row]] = [[] for _ in examples]
        if not config.pseudo_share:
            return rows
        shape, skipped = (config.units, config.row_length, self._limit, config.free_repeats), 0
        for batch_rows, batch in zip(rows, examples, strict=True):
            for example in batch:
                text, rng = RepeatableText(example, self._vocabulary), rng_for(self._seed, step, example.tokens)
                chosen = rng.random() < config.pseudo_share
                row = text.row(*shape, rng) if chosen else None
                batch_rows += [row] if row else []
                skipped += (chosen and not row) or ("sentence" in config.units and not text.sentences)
        skipped = sum(ranks.gather(skipped))
        if skipped and not self._memory.skipped_rows and ranks.is_main():
            logger.warning(
                "%d rows have no usable sentence to repeat. The log counts such rows as skipped_rows.", skipped
            )
        self._memory.skipped_rows += skipped
        return rows

    def _mined_rows(self, count: int, step: int) -> list[Row]:
        memory = self._memory
        if count and not memory.mined:
            memory.mined = self._miner.mine(memory.examples, count * self._config.mine_every, (self._seed, step))
        rows, memory.mined = memory.mined[:count], memory.mined[count:]
        return rows

    def _copy_row(self, step: int, index: int) -> Row:
        rng, examples = rng_for(self._seed, step, "copy", index), self._memory.examples
        sources = rng.sample(examples, min(_SENTENCE_SOURCES, len(examples)))
        sentences = [
            sentence for example in sources for sentence in RepeatableText(example, self._vocabulary).sentences
        ]
        row = copy_row(sentences, self._vocabulary, self._config.copy_length, rng)
        return Row(row.tokens[: self._limit], min(row.start, self._limit), copied=row.copied[: self._limit])


def _deal(items: Sequence[Any], micro_batches: int) -> list[list[Any]]:
    """This rank's share of an update's items, for each of its micro-batches."""
    mine = items[ranks.rank() :: ranks.world_size()]
    return [list(mine[index::micro_batches]) for index in range(micro_batches)]


def _restore(saved: str) -> _Memory:
    content = json.loads(saved)
    check_version(content["version"], "The checkpoint's ditto state")
    examples, mined = [Example(**item) for item in content["examples"]], [Row(**item) for item in content["mined"]]
    return _Memory(examples, mined, content["skipped_rows"])

"""Gathering the `TokenFacts` of a batch. n is the number of its scored tokens, in the order of the rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ditto.data.collator import pad
from ditto.data.examples import IGNORE, NO_COPY, Row
from ditto.models.logprobs import Batch, batch_of_rows, first_predicted, read_logprobs
from ditto.models.reference import ReferenceModel
from ditto.recipe.term import Read, TokenFacts

TOP_K = 128


@dataclass(frozen=True)
class MarkedBatch:
    """A batch with its rows' marks.

    Attributes:
        previous: (n,) the index among the scored tokens of each repeat's earlier occurrence, or NO_COPY.
        is_copied: (n,) which tokens are right repeats.
    """

    batch: Batch
    previous: Tensor
    is_copied: Tensor

    @classmethod
    def unmarked(cls, batch: Batch) -> "MarkedBatch":
        targets = batch.targets[batch.scored]
        return cls(batch, torch.full_like(targets, NO_COPY), torch.zeros_like(targets, dtype=torch.bool))

    @classmethod
    def of_rows(cls, model: nn.Module, rows: Sequence[Row], only_repeats: bool) -> "MarkedBatch":
        """With `only_repeats`, nothing is scored but the repeats and their earlier occurrences."""
        batch, shift = batch_of_rows(model, rows), first_predicted(model)
        width, device = batch.targets.shape[1], batch.targets.device
        previous_columns = [[max(position - shift, NO_COPY) for position in row.previous[shift:]] for row in rows]
        previous_column = pad(previous_columns, NO_COPY, width).to(device)
        is_repeat, previous_column = previous_column != NO_COPY, previous_column.clamp(min=0)
        if only_repeats:
            is_repeated = torch.zeros_like(previous_column).scatter_add_(1, previous_column, is_repeat.long()).bool()
            batch = Batch(batch.inputs, batch.targets.masked_fill(~(is_repeat | is_repeated), IGNORE))
        index_among_scored = batch.scored.flatten().cumsum(0).view_as(previous_column) - 1
        previous = torch.where(is_repeat, index_among_scored.gather(1, previous_column), NO_COPY)
        is_copied = pad([row.copied[shift:] for row in rows], False, width).to(device)
        return cls(batch, previous[batch.scored], is_copied[batch.scored])


def token_facts(
    marked: MarkedBatch, reads: Collection[Read], reference: ReferenceModel | None, ends: Collection[int]
) -> TokenFacts:
    """What is not in `reads` is not computed, and has no columns."""
    batch, previous = marked.batch, marked.previous
    target_ids = batch.targets[batch.scored]
    is_repeat = previous != NO_COPY
    repeat_ids = torch.where(is_repeat, target_ids[previous], target_ids)
    wrote_repeat = is_repeat & (repeat_ids == target_ids)

    nothing = target_ids.new_zeros(len(target_ids), 0)
    ref_topk_ids, ref_topk = nothing, nothing.float()
    if reference and "topk" in reads:
        ref_topk_ids, ref_topk = _reference_topk(reference, batch, repeat_ids if "repeat" in reads else None)
    earlier_ids, is_earlier = _earlier_targets(batch) if "earlier" in reads else (nothing, nothing.bool())
    return TokenFacts(
        target_ids=target_ids,
        repeat_ids=repeat_ids,
        is_repeat=is_repeat,
        repeats_a_repeat=is_repeat & wrote_repeat[previous],
        is_copied=marked.is_copied,
        ref_topk_ids=ref_topk_ids,
        ref_topk=ref_topk,
        topk_is_end=torch.isin(ref_topk_ids, target_ids.new_tensor(sorted(ends))),
        times_written=_times_written(batch, ref_topk_ids) if "times_written" in reads else nothing.float(),
        earlier_ids=earlier_ids,
        is_earlier=is_earlier,
    )


def _reference_topk(reference: ReferenceModel, batch: Batch, including: Tensor | None) -> tuple[Tensor, Tensor]:
    """Ids and log-probabilities, both (n, k). A token of `including`, (n,), takes the last place if it has none."""

    def read(logprobs: Tensor, chunk: slice) -> Tensor:
        values, ids = logprobs.topk(min(TOP_K, logprobs.shape[1]))
        if including is not None:
            is_absent = (ids != including[chunk, None]).all(1)
            ids[:, -1] = torch.where(is_absent, including[chunk], ids[:, -1])
            values = logprobs.gather(1, ids)
        return torch.stack([values, ids.float()], dim=1)

    with reference() as model:
        values, ids = read_logprobs(model, batch, read).unbind(1)
    return ids.long(), values


def _times_written(batch: Batch, candidates: Tensor) -> Tensor:
    """How often each of `candidates`, (n, k), is among the earlier scored tokens of its row. Memory is linear in n."""
    target_ids, sizes = batch.targets[batch.scored], batch.scored.sum(1)
    count = len(target_ids)
    index = torch.arange(count, device=candidates.device)
    row_start = (sizes.cumsum(0) - sizes).repeat_interleave(sizes)
    # Sorted by token and then by index, the occurrences between a row's start and a position stand side by side.
    occurrences = (target_ids * count + index).sort().values
    before_position = torch.searchsorted(occurrences, candidates * count + index[:, None])
    before_row = torch.searchsorted(occurrences, candidates * count + row_start[:, None])
    return (before_position - before_row).float()


def _earlier_targets(batch: Batch) -> tuple[Tensor, Tensor]:
    """For each scored token, the distinct earlier targets of its example, and which are no padding. Both (n, m)."""
    starts_example = torch.zeros_like(batch.targets)
    if (positions := batch.inputs.get("position_ids")) is not None:
        starts_example += positions == 0
    starts_example[:, 0] = 1
    example_of_token = starts_example.flatten().cumsum(0)[batch.scored.flatten()]
    sizes = example_of_token.unique_consecutive(return_counts=True)[1]

    distinct_per_example, distinct_so_far = [], []
    for targets in batch.targets[batch.scored].split(sizes.tolist()):
        seen: dict[int, None] = {}
        for target in targets.tolist():
            distinct_so_far.append(len(seen))
            seen[target] = None
        distinct_per_example.append(list(seen))
    distinct = pad(distinct_per_example or [[0]], 0)[: len(sizes)].to(sizes.device)
    columns = torch.arange(distinct.shape[1], device=sizes.device)
    return distinct.repeat_interleave(sizes, dim=0), columns < distinct.new_tensor(distinct_so_far)[:, None]

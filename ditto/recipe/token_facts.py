"""Gathering the `TokenFacts` of a batch. n is the number of its scored tokens, in the order of the rows."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ditto.data.collator import pad
from ditto.data.examples import IGNORE, NO_COPY, Row
from ditto.models.logprobs import Batch, batch_of_rows, first_predicted, read_logprobs
from ditto.models.reference import Reference
from ditto.recipe.term import Read, TokenFacts
from ditto.recipe.token_usage import TokenUsage

TOP_K = 128
_MORE_THAN_ANY_VOCABULARY = 2**20

# (log-probabilities of one chunk of c tokens as c × vocabulary, that chunk) -> (c,) ids
_Choice = Callable[[Tensor, slice], Tensor]


@dataclass(frozen=True)
class MarkedBatch:
    """A batch with its rows' marks.

    Attributes:
        previous: (n,) the index among the scored tokens of each repeat's earlier occurrence, or NO_COPY.
        is_copied: (n,) which tokens are right repeats.
        marks: (n,) for each name in the rows' `marks`.
    """

    batch: Batch
    previous: Tensor
    is_copied: Tensor
    marks: dict[str, Tensor]

    @classmethod
    def unmarked(cls, batch: Batch) -> "MarkedBatch":
        targets = batch.targets[batch.scored]
        return cls(batch, torch.full_like(targets, NO_COPY), torch.zeros_like(targets, dtype=torch.bool), {})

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
        marks = {
            name: pad([row.marks.get(name, [])[shift:] for row in rows], 0.0, width).to(device)[batch.scored]
            for name in {name for row in rows for name in row.marks}
        }
        return cls(batch, previous[batch.scored], is_copied[batch.scored], marks)


def token_facts(
    marked: MarkedBatch,
    reads: Collection[Read],
    reference: Reference | None,
    ends: Collection[int],
    look_back: int | None = None,
    usage: TokenUsage | None = None,
) -> TokenFacts:
    """What is not in `reads` is not computed, and has no columns. `look_back` limits "times_written"."""
    batch, previous = marked.batch, marked.previous
    target_ids = batch.targets[batch.scored]
    is_repeat = previous != NO_COPY
    repeat_ids = torch.where(is_repeat, target_ids[previous], target_ids)
    wrote_repeat = is_repeat & (repeat_ids == target_ids)

    nothing = target_ids.new_zeros(len(target_ids), 0)
    ref_topk_ids, ref_topk, included = nothing, nothing.float(), target_ids
    if reference and "topk" in reads:
        ref_topk_ids, ref_topk, included = _reference_topk(reference, batch, _included(marked, reads, repeat_ids, ends))
    earlier_ids, is_earlier = _earlier_targets(batch) if "earlier" in reads else (nothing, nothing.bool())
    has_followed = _times_followed(batch, earlier_ids) > 0 if "has_followed" in reads else torch.zeros_like(is_earlier)
    return TokenFacts(
        target_ids=target_ids,
        repeat_ids=repeat_ids,
        is_repeat=is_repeat,
        repeats_a_repeat=is_repeat & wrote_repeat[previous],
        is_copied=marked.is_copied,
        marks=marked.marks,
        exit_ids=included,
        ref_topk_ids=ref_topk_ids,
        ref_topk=ref_topk,
        topk_is_end=torch.isin(ref_topk_ids, target_ids.new_tensor(sorted(ends))),
        times_written=_times_written(batch, ref_topk_ids, look_back) if "times_written" in reads else nothing.float(),
        times_followed=_times_followed(batch, ref_topk_ids) if "times_followed" in reads else nothing.float(),
        overuse=(usage or TokenUsage()).overuse(ref_topk_ids),
        earlier_ids=earlier_ids,
        is_earlier=is_earlier,
        has_followed=is_earlier & has_followed,
    )


def _included(marked: MarkedBatch, reads: Collection[Read], repeat_ids: Tensor, ends: Collection[int]) -> _Choice:
    """The token that must be among the top k at each position, however unlikely the reference finds it."""
    if "repeat" in reads:
        return lambda _, chunk: repeat_ids[chunk]
    if "exit" not in reads or not ends:
        return lambda logprobs, _: logprobs.argmax(1)
    end_ids = repeat_ids.new_tensor(sorted(ends))
    marked_exit = marked.marks.get("exit", torch.zeros_like(repeat_ids)).long()

    def exit_token(logprobs: Tensor, chunk: slice) -> Tensor:
        known_ends = end_ids[end_ids < logprobs.shape[1]]
        likeliest_end = known_ends[logprobs[:, known_ends].argmax(1)]
        return torch.where(marked_exit[chunk] > 0, marked_exit[chunk], likeliest_end)

    return exit_token


def _reference_topk(reference: Reference, batch: Batch, include: _Choice) -> tuple[Tensor, Tensor, Tensor]:
    """Ids and log-probabilities, both (n, k), and the (n,) included tokens, which displace the kth if need be."""

    def read(logprobs: Tensor, chunk: slice) -> Tensor:
        ids, included = logprobs.topk(min(TOP_K, logprobs.shape[1])).indices, include(logprobs, chunk)
        is_absent = (ids != included[:, None]).all(1)
        ids[:, -1] = torch.where(is_absent, included, ids[:, -1])
        return torch.stack([ids.float(), logprobs.gather(1, ids), included[:, None].expand_as(ids).float()], dim=1)

    with reference() as model:
        ids, values, included = read_logprobs(model, batch, read).unbind(1)
    return ids.long(), values, included[:, 0].long()


def _times_written(batch: Batch, candidates: Tensor, look_back: int | None) -> Tensor:
    """How often each of `candidates`, (n, k), is among the earlier scored tokens of its row, or the latest of them."""
    return _count_earlier(batch, batch.targets[batch.scored], candidates, look_back)


def _times_followed(batch: Batch, candidates: Tensor) -> Tensor:
    """How often the bigram that each of `candidates`, (n, k), would complete stands among those tokens."""
    before = batch.inputs.get("decoder_input_ids", batch.inputs["input_ids"])[batch.scored]
    bigram_start = before * _MORE_THAN_ANY_VOCABULARY
    return _count_earlier(batch, bigram_start + batch.targets[batch.scored], bigram_start[:, None] + candidates)


def _count_earlier(batch: Batch, written: Tensor, sought: Tensor, look_back: int | None = None) -> Tensor:
    """How often each of `sought`, (n, k), is among its row's earlier values of `written`, (n,). Linear in memory."""
    sizes, count = batch.scored.sum(1), len(written)
    index = torch.arange(count, device=written.device)
    first = (sizes.cumsum(0) - sizes).repeat_interleave(sizes).maximum(index - (look_back or count))
    # Sorted by value and then by index, the occurrences between two positions stand side by side.
    occurrences = (written * count + index).sort().values
    before_position = torch.searchsorted(occurrences, sought * count + index[:, None])
    before_first = torch.searchsorted(occurrences, sought * count + first[:, None])
    return (before_position - before_first).float()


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

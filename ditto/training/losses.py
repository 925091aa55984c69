"""The summed loss of each kind of rows: which log-probabilities to ask for, and which objective reads them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ditto.data.collator import pad
from ditto.data.examples import IGNORE, NO_COPY, Row
from ditto.models.logprobs import Batch, batch_of_rows, first_predicted, read_logprobs, token_loss
from ditto.models.original import Original
from ditto.models.structure import as_ids, configured
from ditto.objectives.anchor import anchor_divergence, keep_odds
from ditto.objectives.contrast import contrast, relapse
from ditto.objectives.ditto import token_penalties
from ditto.objectives.scalegrad import scalegrad
from ditto.objectives.unlikelihood import ul_token, unlikelihood
from ditto.training.config import DittoConfig
from ditto.training.tally import Tally

_ANCHOR_CANDIDATES = 128


class Losses:
    def __init__(self, config: DittoConfig, original: Original | None, tally: Tally) -> None:
        self._config, self._original, self._tally = config, original, tally

    def on_data(self, model: nn.Module, batch: Batch) -> Tensor:
        """MLE on the user's batch, or what stands in for it: a rival's loss or the anchor."""
        config = self._config
        targets = batch.targets[batch.scored][:, None]
        if not config.learn_data:
            return self._hold(model, batch)
        if config.method != "ditto":
            return self._token_level_rival(model, batch, targets)

        def objective(logprobs: Tensor, *_: object) -> Tensor:
            self._tally.add("mle_loss", -logprobs)
            return -logprobs.sum()

        return token_loss(model, batch, targets, objective)

    def on_penalty_rows(self, model: nn.Module, rows: Sequence[Row]) -> Tensor:
        config = self._config
        batch, previous = _penalty_batch(model, rows, keep_all=config.anchor > 0)
        targets, penalised = batch.targets[batch.scored], previous != NO_COPY
        repeats = torch.where(penalised, targets[previous], targets)
        relapses = penalised & (penalised & (repeats == targets))[previous]
        favourites, original = self._favourites(batch, including=repeats)
        left_out = (favourites == repeats[:, None]) & penalised[:, None]
        # Ending the text would be the easy way out of every repeat, so no loss may favour it.
        ends = torch.isin(favourites, favourites.new_tensor(sorted(as_ids(configured(model, "eos_token_id")))))
        aversion = -config.aversion * _times_written(batch, favourites).sqrt()
        shift = keep_odds(original, left_out, aversion, ends) if favourites.numel() else aversion

        def objective(logprobs: Tensor, chunk: slice, table: Tensor) -> Tensor:
            marked = penalised[chunk]
            now, earlier = logprobs[marked, 1], table[previous[chunk][marked], 0]
            others = logprobs[marked, 2:].masked_fill((left_out | ends)[chunk][marked], -torch.inf)
            held = self._divergence(logprobs[:, 2:], original[chunk], left_out[chunk], shift[chunk])
            ranked = self._ranking(now, others, relapses[chunk][marked])
            return config.penalty_weight * self._penalty(now, earlier) + ranked + config.anchor * held

        return token_loss(model, batch, torch.cat([targets[:, None], repeats[:, None], favourites], dim=1), objective)

    def on_copy_rows(self, model: nn.Module, rows: Sequence[Row]) -> Tensor:
        """MLE on the right repeats. The rest of such a row is made up, so it is only anchored."""
        config = self._config
        batch = batch_of_rows(model, rows)
        copied = pad([row.copied[1:] for row in rows], False, batch.targets.shape[1]).to(batch.targets.device)
        copied = copied[batch.scored]
        favourites, original = self._favourites(batch)

        def objective(logprobs: Tensor, chunk: slice, _: Tensor) -> Tensor:
            copies, rest = -logprobs[copied[chunk], 0], ~copied[chunk]
            self._tally.add("copy_loss", copies)
            held = self._divergence(logprobs[rest, 1:], original[chunk][rest])
            return config.copy_weight * copies.sum() + config.anchor * held

        return token_loss(model, batch, torch.cat([batch.targets[batch.scored][:, None], favourites], dim=1), objective)

    def _hold(self, model: nn.Module, batch: Batch) -> Tensor:
        favourites, original = self._favourites(batch)

        def objective(logprobs: Tensor, chunk: slice, _: Tensor) -> Tensor:
            return self._divergence(logprobs, original[chunk])

        return token_loss(model, batch, favourites, objective)

    def _token_level_rival(self, model: nn.Module, batch: Batch, targets: Tensor) -> Tensor:
        config = self._config
        earlier, is_earlier = _earlier_targets(batch)
        is_present = is_earlier & (earlier == targets)

        def objective(logprobs: Tensor, chunk: slice, _: Tensor) -> Tensor:
            target, others = logprobs[:, 0], logprobs[:, 1:]
            if config.method == "scalegrad":
                losses = scalegrad(target, others, is_earlier[chunk], ~is_present[chunk].any(1), config.scalegrad_gamma)
            else:
                losses = ul_token(target, others, is_earlier[chunk] & ~is_present[chunk], config.ul_alpha)
            self._tally.add("mle_loss", -target)
            self._tally.add("rival_loss", losses)
            return losses.sum()

        return token_loss(model, batch, torch.cat([targets, earlier], dim=1), objective)

    def _penalty(self, now: Tensor, earlier: Tensor) -> Tensor:
        config = self._config
        if config.method == "ul_token_seq":
            penalties = unlikelihood(now)
            self._tally.add("ul_seq_loss", penalties)
        else:
            penalties = token_penalties(now, earlier, config.decay, config.variant)
            self._tally.add("ditto_loss", penalties)
            self._tally.add("ditto_ratio", (now - earlier).clamp(max=50).exp())
            self._tally.add("ditto_pooled_ratio", now.exp(), count=earlier.exp().sum())
        return penalties.sum()

    def _ranking(self, now: Tensor, others: Tensor, relapses: Tensor) -> Tensor | float:
        config = self._config
        if not (config.contrast or config.relapse):
            return 0.0
        first, later = contrast(now[~relapses], others[~relapses]), relapse(now[relapses], others[relapses])
        self._tally.add("contrast_loss", first)
        self._tally.add("relapse_loss", later)
        return config.contrast * first.sum() + config.relapse * later.sum()

    def _divergence(
        self, logprobs: Tensor, original: Tensor, left_out: Tensor | None = None, shift: Tensor | float = 0
    ) -> Tensor:
        if not original.shape[1]:
            return logprobs.sum()  # an empty sum, which keeps the graph
        left_out = torch.zeros_like(original, dtype=torch.bool) if left_out is None else left_out
        divergence = anchor_divergence(logprobs, original, left_out, shift)
        self._tally.add("anchor_loss", divergence)
        return divergence.sum()

    def _favourites(self, batch: Batch, including: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The original model's likeliest tokens at each scored position, with their log-probabilities."""
        if self._original is None:
            nothing = batch.targets.new_zeros(int(batch.scored.sum()), 0)
            return nothing, nothing.float()

        def read(logprobs: Tensor, chunk: slice) -> Tensor:
            values, tokens = logprobs.topk(min(_ANCHOR_CANDIDATES, logprobs.shape[1]))
            if including is not None:
                absent = (tokens != including[chunk, None]).all(1)
                tokens[absent, -1] = including[chunk][absent]
                values = logprobs.gather(1, tokens)
            return torch.stack([values, tokens.float()], dim=1)

        with self._original() as original:
            both = read_logprobs(original, batch, read)
        return both[:, 1].long(), both[:, 0]


def _penalty_batch(model: nn.Module, rows: Sequence[Row], keep_all: bool) -> tuple[Batch, Tensor]:
    """The rows as a batch, and each scored token's `previous` as an index among the scored tokens."""
    batch, shift = batch_of_rows(model, rows), first_predicted(model)
    moved = [[max(at - shift, NO_COPY) for at in row.previous[shift:]] for row in rows]
    previous = pad(moved, NO_COPY, batch.targets.shape[1]).to(batch.targets.device)
    penalised, earlier = previous != NO_COPY, previous.clamp(min=0)
    if not keep_all:
        needed = penalised | torch.zeros_like(previous).scatter_add_(1, earlier, penalised.long()).bool()
        batch = Batch(batch.inputs, batch.targets.masked_fill(~needed, IGNORE))
    index = batch.scored.flatten().cumsum(0).view_as(previous) - 1
    return batch, torch.where(penalised, index.gather(1, earlier), NO_COPY)[batch.scored]


def _times_written(batch: Batch, candidates: Tensor) -> Tensor:
    """For each scored token's candidates, how often each is among the earlier scored tokens of its row."""
    sizes = batch.scored.sum(1).tolist()
    counts = [
        (row_candidates[:, :, None] == targets).transpose(0, 1).tril(-1).sum(2).T
        for targets, row_candidates in zip(
            batch.targets[batch.scored].split(sizes), candidates.split(sizes), strict=True
        )
    ]
    return torch.cat(counts).float()


def _earlier_targets(batch: Batch) -> tuple[Tensor, Tensor]:
    """For each scored token, the distinct earlier targets of its own example, padded, and which entries are real."""
    positions = batch.inputs.get("position_ids")
    starts = (
        torch.zeros_like(batch.targets)
        if positions is None
        else (positions == 0).long().expand_as(batch.targets).clone()
    )
    starts[:, 0] = 1
    example_of = starts.flatten().cumsum(0)[batch.scored.flatten()]
    examples = batch.targets[batch.scored].split(example_of.unique_consecutive(return_counts=True)[1].tolist())
    distinct, counts = [], []
    for targets in examples:
        seen: dict[int, None] = {}
        for target in targets.tolist():
            counts.append(len(seen))
            seen[target] = None
        distinct.append(list(seen))
    sizes = torch.tensor([len(targets) for targets in examples], dtype=torch.long)
    earlier = pad(distinct or [[0]], 0)[: len(sizes)].repeat_interleave(sizes, dim=0).to(batch.targets.device)
    return earlier, torch.arange(earlier.shape[1], device=earlier.device) < earlier.new_tensor(counts)[:, None]

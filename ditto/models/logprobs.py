"""The one door to a model's per-token log-probabilities: `token_loss` with gradients, `read_logprobs` without."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ditto import ranks
from ditto.data.collator import pad, pad_inputs
from ditto.data.examples import IGNORE, Row
from ditto.models.chunked_loss import ChunkedLoss, Objective, in_compute_type, logit_chunks
from ditto.models.head import call_with_head, find_head, logits_in
from ditto.models.structure import base_of, decoder_start, device_of, evaluating, is_seq2seq, pad_id

_BATCH_ROWS = 8
# One row this long keeps a CPU busy, and alone it needs neither padding nor a mask.
_LONG_ROW = 256


@dataclass(frozen=True)
class Batch:
    """A model's inputs, and for each position of its output the token that comes next, or IGNORE."""

    inputs: dict[str, Any]
    targets: Tensor

    @property
    def scored(self) -> Tensor:
        """(batch, time): the positions that have a target."""
        return self.targets != IGNORE


class TokenScores(NamedTuple):
    """One row's tokens from its `start` on: their log-probabilities, whether each was first choice, and what was."""

    logprobs: list[float]
    correct: list[bool]
    first_choices: list[int]


def batch_of_rows(model: nn.Module, rows: Sequence[Row]) -> Batch:
    """The last token of a row is only predicted, never read. See `first_predicted` for how positions line up."""
    shift, padding = first_predicted(model), pad_id(model)
    targets = pad([[IGNORE] * (row.start - shift) + row.tokens[max(row.start, shift) :] for row in rows], IGNORE)
    if is_seq2seq(model):
        inputs = pad_inputs([row.source or [padding] for row in rows], padding)
        inputs["decoder_input_ids"] = pad([[decoder_start(model), *row.tokens[:-1]] for row in rows], padding)
    else:
        inputs = pad_inputs([row.tokens[:-1] for row in rows], padding)
    device = device_of(model)
    return Batch({**{key: value.to(device) for key, value in inputs.items()}, "use_cache": False}, targets.to(device))


def batch_of_labels(model: nn.Module, collated: Mapping[str, Any], *, trim: bool) -> Batch:
    """A collator's batch. `trim` cuts the columns after the last loss, which changes only dropout's draws."""
    inputs = {key: value for key, value in collated.items() if key not in ("labels", "shift_labels")}
    labels = collated["labels"]
    if is_seq2seq(model):
        if inputs.get("decoder_input_ids") is None:
            inputs["decoder_input_ids"] = _decoder_inputs(model, labels)
        return Batch({**inputs, "use_cache": False}, labels)
    targets = collated.get("shift_labels", nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORE))
    if trim and inputs.keys() <= {"input_ids", "attention_mask"} and all(v.ndim == 2 for v in inputs.values()):
        columns = (targets != IGNORE).any(0).nonzero()
        width = int(columns[-1]) + 1 if len(columns) else 1
        inputs, targets = {key: value[:, :width] for key, value in inputs.items()}, targets[:, :width]
    return Batch({**inputs, "use_cache": False}, targets)


def first_predicted(model: nn.Module) -> int:
    """Output position t predicts a row's token t + this. A decoder has a start token; a causal model has none."""
    return 0 if is_seq2seq(model) else 1


def token_loss(model: nn.Module, batch: Batch, candidates: Tensor, objective: Objective) -> Tensor:
    """The objective's value, differentiable. `candidates` is (scored tokens, k): the ids that it reads."""
    head = find_head(model, batch.inputs)
    if head is None:
        logits = _scored(logits_in(model(**batch.inputs)), batch)
        logprobs = logits.float().log_softmax(-1).gather(1, candidates)
        return objective(logprobs, slice(0, len(logprobs)), logprobs.detach())

    def work(hidden: Tensor) -> Tensor:
        layer = head.layer
        loss: Tensor = ChunkedLoss.apply(_scored(hidden, batch), layer.weight, layer.bias, head, candidates, objective)
        return loss

    return call_with_head(model, head, batch.inputs, work)


def read_logprobs(
    model: nn.Module, batch: Batch, read: Callable[[Tensor, slice], Tensor], *, normalise: bool = True
) -> Tensor:
    """`read(log-probabilities over the vocabulary, rows)` for the scored positions, chunk by chunk, joined.

    Without `normalise` it is given the logits.
    """
    head = find_head(model, batch.inputs)

    def read_chunk(logits: Tensor, rows: slice) -> Tensor:
        return read(torch.log_softmax(logits, -1, out=logits) if normalise else logits, rows)

    with evaluating(model):
        if head is None:
            logits = _scored(logits_in(model(**batch.inputs)), batch)
            return read_chunk(logits.float(), slice(0, len(logits)))

        def work(hidden: Tensor) -> Tensor:
            hidden, weight = in_compute_type(_scored(hidden, batch), head.layer.weight)
            with torch.autocast(hidden.device.type, enabled=False):
                parts = [
                    read_chunk(logits, rows) for rows, logits in logit_chunks(head, hidden, weight, head.layer.bias)
                ]
            return torch.cat(parts) if parts else read(weight.new_zeros(0, len(weight)).float(), slice(0, 0))

        return call_with_head(model, head, batch.inputs, work)


def score_rows(model: nn.Module, rows: Sequence[Row], description: str | None = None) -> list[TokenScores]:
    """Teacher-forced scores of many rows, split among the ranks. A causal row must not start at its first token."""

    def score(indices: list[int]) -> list[TokenScores]:
        batch = batch_of_rows(model, [rows[index] for index in indices])
        targets = batch.targets[batch.scored]

        def read(logprobs: Tensor, chunk: slice) -> Tensor:
            of_target = logprobs.gather(1, targets[chunk, None])[:, 0]
            highest, first_choice = logprobs.max(1)
            return torch.stack([of_target, of_target >= highest, first_choice], dim=1)

        parts = read_logprobs(model, batch, read).split(batch.scored.sum(1).tolist())
        return [
            TokenScores(part[:, 0].tolist(), part[:, 1].bool().tolist(), part[:, 2].long().tolist()) for part in parts
        ]

    # Rows of like length share a batch, which saves padding.
    lengths = [len(row.tokens) + len(row.source or ()) for row in rows]
    order = sorted(range(len(rows)), key=lengths.__getitem__)
    size = 1 if device_of(model).type == "cpu" and max(lengths, default=0) > _LONG_ROW else _BATCH_ROWS
    scores = dict(zip(order, ranks.map_batches(score, order, size, description), strict=True))
    return [scores[index] for index in range(len(rows))]


def _scored(outputs: Tensor, batch: Batch) -> Tensor:
    """(batch, time, size) to (scored tokens, size)."""
    # Prompt tuning puts virtual tokens in front.
    return outputs[:, -batch.targets.shape[1] :][batch.scored]


def _decoder_inputs(model: nn.Module, labels: Tensor) -> Tensor:
    """(batch, time): the labels, moved one place to the right behind the start token."""
    if prepare := getattr(base_of(model), "prepare_decoder_input_ids_from_labels", None):
        return torch.as_tensor(prepare(labels=labels))
    shifted = nn.functional.pad(labels[:, :-1], (1, 0), value=decoder_start(model))
    return shifted.masked_fill(shifted == IGNORE, pad_id(model))

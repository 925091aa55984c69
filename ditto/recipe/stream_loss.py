"""Running a stream's loss terms over a batch. Only this file knows of chunks and columns."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from ditto import ranks
from ditto.data.examples import Row
from ditto.models.logprobs import Batch, token_loss
from ditto.models.lower_layers import LowerLayers
from ditto.models.reference import ReferenceModel
from ditto.models.structure import unwrap
from ditto.recipe.running_means import RunningMeans
from ditto.recipe.stream import Stream
from ditto.recipe.term import LossTerm, TokenFacts, TokenLogprobs
from ditto.recipe.token_facts import MarkedBatch, token_facts
from ditto.recipe.token_usage import TokenUsage
from ditto.seeding import fingerprint

_Scored = tuple[TokenFacts, Tensor | None]
_MOST_WAITING = 128


@dataclass(frozen=True)
class StreamLoss:
    """Computes weighted losses, and adds each term's unweighted values to `means`."""

    reference: ReferenceModel | None = None
    ends: Collection[int] = ()
    means: RunningMeans = field(default_factory=RunningMeans)
    usage: TokenUsage = field(default_factory=TokenUsage)
    _waiting: dict[int, tuple[_Scored, int]] = field(default_factory=dict)

    def __call__(self, model: nn.Module, stream: Stream, rows: Sequence[Row] | Batch) -> Tensor:
        """The sum over the terms and the tokens, as a scalar. The caller divides it by the update's token count."""
        if isinstance(rows, Batch):
            marked = MarkedBatch.unmarked(rows)
        else:
            marked = MarkedBatch.of_rows(model, rows, only_repeats=all(term.only_repeats for term in stream.terms))
        lower_layers = LowerLayers.of(model) if stream.passes else LowerLayers([])
        facts, lower_output = self._facts(model, stream, marked, lower_layers)
        # The head is asked for these tokens' log-probabilities, side by side.
        target_ids = facts.target_ids[:, None]
        repeat_ids = facts.repeat_ids[:, None] if "repeat" in stream.reads else target_ids[:, :0]
        candidates = [target_ids, repeat_ids, facts.ref_topk_ids, facts.earlier_ids]
        widths = [ids.shape[1] for ids in candidates]

        def objective(logprobs: Tensor, chunk: slice, so_far: Tensor) -> Tensor:
            target, repeat, topk, earlier = logprobs.split(widths, dim=1)
            tokens = TokenLogprobs(
                **facts.part(chunk),
                target=target[:, 0],
                repeat=repeat[:, 0] if repeat.shape[1] else target[:, 0],
                previous=so_far[marked.previous[chunk], 0],
                topk=topk,
                earlier=earlier,
            )
            return torch.stack([self._weighted_sum(term, tokens) for term in stream.terms]).sum()

        with lower_layers.replaying(lower_output):
            return token_loss(model, marked.batch, torch.cat(candidates, dim=1), objective)

    def _facts(self, model: nn.Module, stream: Stream, marked: MarkedBatch, lower_layers: LowerLayers) -> _Scored:
        """With the lower layers' output, if the reference ran through them. Both are kept until the last pass."""
        batch = marked.batch
        key = fingerprint(batch.inputs["input_ids"].tolist(), batch.targets.tolist()) if stream.passes else 0
        if key in self._waiting:
            scored, passes_left = self._waiting.pop(key)
        else:
            reference = (lambda: nullcontext(unwrap(model))) if stream.reference == "current" else self.reference
            with lower_layers.recording() as outputs:
                facts = token_facts(marked, stream.reads, reference, self.ends, stream.look_back, self.usage)
            # Under several processes a batch may be new to one rank alone, and all must call the model equally often.
            stays_true = stream.reference == "original" and ranks.world_size() == 1
            scored, passes_left = (facts, outputs[-1] if outputs else None), stream.passes if stays_true else 0
        if passes_left > 1:
            self._waiting[key] = scored, passes_left - 1
            if len(self._waiting) > _MOST_WAITING:
                del self._waiting[next(iter(self._waiting))]
        return scored

    def _weighted_sum(self, term: LossTerm, tokens: TokenLogprobs) -> Tensor:
        """The term's scalar share of the loss, for one chunk of tokens."""
        losses = term(tokens)
        self.means.add(f"{term.name}_loss", losses)
        with torch.no_grad():
            for key, (values, count) in term.statistics(tokens).items():
                self.means.add(key, values, count)
        return term.weight * losses.sum()

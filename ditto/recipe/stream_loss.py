"""Running a stream's loss terms over a batch. Only this file knows of chunks and columns."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from ditto.data.examples import Row
from ditto.models.logprobs import Batch, token_loss
from ditto.models.reference import ReferenceModel
from ditto.models.structure import unwrap
from ditto.recipe.running_means import RunningMeans
from ditto.recipe.stream import Stream
from ditto.recipe.term import LossTerm, TokenLogprobs
from ditto.recipe.token_facts import MarkedBatch, token_facts


@dataclass(frozen=True)
class StreamLoss:
    """Computes weighted losses, and adds each term's unweighted values to `means`."""

    reference: ReferenceModel | None = None
    ends: Collection[int] = ()
    means: RunningMeans = field(default_factory=RunningMeans)

    def __call__(self, model: nn.Module, stream: Stream, rows: Sequence[Row] | Batch) -> Tensor:
        """The sum over the terms and the tokens, as a scalar. The caller divides it by the update's token count."""
        if isinstance(rows, Batch):
            marked = MarkedBatch.unmarked(rows)
        else:
            marked = MarkedBatch.of_rows(model, rows, only_repeats=all(term.only_repeats for term in stream.terms))
        reference = (lambda: nullcontext(unwrap(model))) if stream.reference == "current" else self.reference
        facts = token_facts(marked, stream.reads, reference, self.ends)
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

        return token_loss(model, marked.batch, torch.cat(candidates, dim=1), objective)

    def _weighted_sum(self, term: LossTerm, tokens: TokenLogprobs) -> Tensor:
        losses = term(tokens)
        self.means.add(f"{term.name}_loss", losses)
        with torch.no_grad():
            for key, (values, count) in term.statistics(tokens).items():
                self.means.add(key, values, count)
        return term.weight * losses.sum()

"""Keeping the reference model's first choice, which is all that a greedy answer depends on."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ditto.recipe.term import LossTerm, TokenLogprobs

# In logits. The cure raises the end tokens, so they are kept further behind than any other.
_SAFE_LEAD, _SAFE_LEAD_OVER_THE_END = 2.0, 4.0


@dataclass(frozen=True)
class SameChoice(LossTerm):
    """The Huber loss of how much of its lead the reference's first choice has lost.

    A KL hardly sees a close choice tip over, though one such token can fail a task or end an answer. Where a row is
    "stale" the model may choose otherwise, and only the lead of going on over ending is kept, up to an exit.
    """

    name = "choice"
    reads = ("topk", "exit")

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        is_end = tokens.topk_is_end
        safe_lead = torch.where(is_end, _SAFE_LEAD_OVER_THE_END, _SAFE_LEAD)
        wanted_lead = (tokens.ref_topk[:, :1] - tokens.ref_topk).minimum(safe_lead)
        lost = (wanted_lead - (tokens.topk[:, :1] - tokens.topk)).amax(1)

        lead_over_end = tokens.topk.masked_fill(is_end, -torch.inf).amax(1, keepdim=True) - tokens.topk
        lost_to_end = ((wanted_lead.clamp(max=_SAFE_LEAD) - lead_over_end).relu() * is_end).amax(1) * ~is_end[:, 0]
        lost = torch.where((tokens.mark("stale") > 0) | (tokens.mark("turn") > 0), lost_to_end, lost)
        return nn.functional.huber_loss(lost, torch.zeros_like(lost), reduction="none")[tokens.mark("pressure") == 0]

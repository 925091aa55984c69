"""Keeping the reference model's first choice, which is all that a greedy answer depends on."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ditto.recipe.term import LossTerm, TokenLogprobs

# In logits. The cure raises the end tokens, so they are kept further behind than any other.
_SAFE_LEAD, _SAFE_LEAD_OVER_THE_END = 2.0, 4.0


@dataclass(frozen=True)
class SameChoice(LossTerm):
    """The Huber loss of how much of its lead the reference's first choice has lost, except where a row is "stale".

    A KL hardly sees a close choice tip over, though one such token can fail a task or end an answer.
    """

    name = "choice"
    reads = ("topk", "exit")

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        safe_lead = torch.where(tokens.topk_is_end, _SAFE_LEAD_OVER_THE_END, _SAFE_LEAD)
        wanted_lead = (tokens.ref_topk[:, :1] - tokens.ref_topk).minimum(safe_lead)
        lost = (wanted_lead - (tokens.topk[:, :1] - tokens.topk)).amax(1)
        is_held = (tokens.mark("stale") == 0) & (tokens.mark("turn") == 0)
        return nn.functional.huber_loss(lost, torch.zeros_like(lost), reduction="none")[is_held]

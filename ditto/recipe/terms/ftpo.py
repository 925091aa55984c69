"""Final-token preference optimisation, as in Liquid AI's Antidoom, over the reference model's top-k tokens."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ditto.recipe.term import LossTerm, TokenLogprobs

_MOST_CHOSEN = 20
# A chosen token is at least this share as likely as the best one that is not rejected.
_PLAUSIBLE = 0.01
_MARGIN = 2.0
_TETHER_OF_OTHERS, _TETHER_OF_TARGETS, _FREE_MOVE = 0.4, 0.05, 0.5


@dataclass(frozen=True)
class FinalTokenPreference(LossTerm):
    """Rank plausible other tokens above the row's own, and tether all logits to the reference's."""

    name = "ftpo"
    is_penalty = True
    reads = ("repeat", "topk")

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        is_rejected = tokens.ref_topk_ids == tokens.target_ids[:, None]
        candidates = tokens.ref_topk.masked_fill(is_rejected | tokens.topk_is_end, -torch.inf).exp()
        best = candidates.topk(min(_MOST_CHOSEN, candidates.shape[1] // 2)).values
        is_chosen = candidates >= torch.maximum(best[:, -1:], _PLAUSIBLE * best[:, :1])
        is_target = is_chosen | is_rejected

        shortfall = _MARGIN - (tokens.topk - tokens.target[:, None])
        preference = (shortfall / _MARGIN).clamp(0, 1) * nn.functional.softplus(shortfall)
        # Log-probabilities give a logit's move only up to a constant, which the other tokens fix.
        moved = tokens.topk - tokens.ref_topk
        moved = moved - _mean(moved, ~is_target)[:, None]
        return (
            _mean(preference, is_chosen)
            + _TETHER_OF_OTHERS * _mean(moved.square(), ~is_target)
            + _TETHER_OF_TARGETS * _mean((moved.abs() - _FREE_MOVE).relu().square(), is_target)
        )


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    """(n, k) to (n,), over the columns that are `counted`."""
    return (values * counted).sum(1) / counted.sum(1).clamp(min=1)

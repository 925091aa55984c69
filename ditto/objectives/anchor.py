"""The anchor: KL divergence from the original model, over its likeliest tokens and one bucket for the rest."""

import torch
from torch import Tensor

_SMALLEST_MASS = 1e-5


def anchor_divergence(logprobs: Tensor, original: Tensor, left_out: Tensor, shift: Tensor | float = 0) -> Tensor:
    """KL(original ‖ model) for each token. All four are tokens × k, over the same distinct candidates.

    The candidates marked `left_out` are removed from both distributions, so that the anchor does not pull against
    a penalty on them. `shift` is added to the original's logits.
    """
    ours, theirs = _with_rest(logprobs, left_out, 0), _with_rest(original, left_out, shift)
    return (theirs.exp() * (theirs - ours)).sum(1)


def keep_odds(original: Tensor, left_out: Tensor, shift: Tensor, kept: Tensor) -> Tensor:
    """`shift`, changed so that the `kept` candidates stand to the best other one as they did in the original."""
    best_before = original.masked_fill(kept, -torch.inf).amax(1, keepdim=True)
    best_after = (original + shift).masked_fill(kept | left_out, -torch.inf).amax(1, keepdim=True)
    return torch.where(kept, best_after - best_before, shift)


def _with_rest(logprobs: Tensor, left_out: Tensor, shift: Tensor | float) -> Tensor:
    rest = (1 - logprobs.exp().sum(1, keepdim=True)).clamp(min=0) + _SMALLEST_MASS
    return torch.cat([(logprobs + shift).masked_fill(left_out, -1e4), rest.log()], dim=1).log_softmax(1)

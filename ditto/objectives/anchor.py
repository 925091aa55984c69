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


def keep_probability(original: Tensor, left_out: Tensor, shift: Tensor, kept: Tensor) -> Tensor:
    """`shift`, changed so that the `kept` candidates gain none of the probability that the others lose."""
    before = original.exp()
    others = (before * shift.exp() * ~(left_out | kept)).sum(1, keepdim=True) + _rest(original)
    share = (before * kept).sum(1, keepdim=True)
    return torch.where(kept, (others / (1 - share).clamp(min=_SMALLEST_MASS)).log(), shift)


def _with_rest(logprobs: Tensor, left_out: Tensor, shift: Tensor | float) -> Tensor:
    return torch.cat([(logprobs + shift).masked_fill(left_out, -1e4), _rest(logprobs).log()], dim=1).log_softmax(1)


def _rest(logprobs: Tensor) -> Tensor:
    return (1 - logprobs.exp().sum(1, keepdim=True)).clamp(min=0) + _SMALLEST_MASS

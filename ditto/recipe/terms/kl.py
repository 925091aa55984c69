"""The anchor: KL divergence from the reference model, over its top-k tokens and one bucket for the rest."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ditto.recipe.term import LossTerm, TokenLogprobs

_SMALLEST_MASS = 1e-5
_IMPOSSIBLE = -1e4  # −inf would make 0·log 0 a NaN


@dataclass(frozen=True)
class KL(LossTerm):
    """KL(reference ‖ model) at every token but the right repeats, which are learned."""

    name = "anchor"
    reads = ("topk",)

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        is_held = ~tokens.is_copied
        return topk_kl(tokens.topk[is_held], tokens.ref_topk[is_held], tokens.topk_is_repeat[is_held])


def topk_kl(logprobs: Tensor, reference: Tensor, left_out: Tensor, shift: Tensor | float = 0) -> Tensor:
    """KL(reference ‖ model) for each of n tokens, as (n,).

    Args:
        logprobs: (n, k) the model's log-probabilities of k distinct candidates.
        reference: (n, k) the reference model's.
        left_out: (n, k) candidates to remove from both sides, so that the KL does not pull against a penalty on them.
        shift: (n, k) added to the reference's logits.
    """
    ours, theirs = _with_rest_bucket(logprobs, left_out, 0), _with_rest_bucket(reference, left_out, shift)
    return (theirs.exp() * (theirs - ours)).sum(1)


def _with_rest_bucket(logprobs: Tensor, left_out: Tensor, shift: Tensor | float) -> Tensor:
    """(n, k) to (n, k + 1), normalised. The last column stands for all other tokens."""
    rest = (1 - logprobs.exp().sum(1, keepdim=True)).clamp(min=0) + _SMALLEST_MASS
    candidates = (logprobs + shift).masked_fill(left_out, _IMPOSSIBLE)
    return torch.cat([candidates, rest.log()], dim=1).log_softmax(1)

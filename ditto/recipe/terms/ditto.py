"""The DITTO loss (Xu et al. 2022): a repeated token should be λ times as likely as it was one copy earlier."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from ditto.errors import DittoError
from ditto.recipe.term import LossTerm, TokenLogprobs

Variant = Literal["abs", "clip", "mse"]

_SMALLEST_REMAINDER = 1e-7
_LARGEST_LOG_RATIO = 50


@dataclass(frozen=True)
class Ditto(LossTerm):
    """`ditto_loss` on each repeat, against its earlier occurrence."""

    decay: float
    variant: Variant

    name = "ditto"
    is_penalty = True
    reads = ("repeat",)
    only_repeats = True
    statistic_keys = ("ditto_ratio", "ditto_pooled_ratio")

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        is_repeat = tokens.is_repeat
        return token_penalties(tokens.repeat[is_repeat], tokens.previous[is_repeat], self.decay, self.variant)

    def statistics(self, tokens: TokenLogprobs) -> dict[str, tuple[Tensor, Tensor | int]]:
        now, earlier = tokens.repeat[tokens.is_repeat], tokens.previous[tokens.is_repeat]
        return {
            "ditto_ratio": ((now - earlier).clamp(max=_LARGEST_LOG_RATIO).exp(), len(now)),
            "ditto_pooled_ratio": (now.exp(), earlier.exp().sum()),
        }


def ditto_loss(logprobs: Tensor, previous: Tensor, decay: float = 0.5, *, variant: Variant = "abs") -> Tensor:
    """The mean of −log(1 − |p − decay·p*|) over the tokens that have an earlier copy, and 0 if none has.

    Args:
        logprobs: batch × time, each token's log-probability.
        previous: batch × time, the position of the same token one copy earlier, or −1 for no loss.
        decay: λ, from 0 to 1.
        variant: "clip" penalises only p above λ·p*; "mse" is the squared difference.

    >>> logprobs = torch.tensor([[0.8, 0.9]]).log()
    >>> round(ditto_loss(logprobs, torch.tensor([[-1, 0]])).item(), 3)  # −log(1 − |0.9 − 0.4|)
    0.693
    """
    if logprobs.ndim != 2 or logprobs.shape != previous.shape:
        raise DittoError(f"logprobs and previous must both be batch × time, not {logprobs.shape} and {previous.shape}.")
    if not 0 <= decay <= 1:
        raise DittoError(f"decay must be from 0 to 1, not {decay}.")
    if previous.is_floating_point() or ((previous < -1) | (previous >= previous.shape[1])).any():
        raise DittoError("previous must hold whole numbers: positions within the row, or -1 for no loss.")
    has_copy = previous >= 0
    earlier = logprobs.gather(1, previous.long().clamp(min=0))
    return token_penalties(logprobs[has_copy], earlier[has_copy], decay, variant).sum() / has_copy.sum().clamp(min=1)


def token_penalties(logprobs: Tensor, earlier: Tensor, decay: float, variant: Variant) -> Tensor:
    """(n,) losses from (n,) log-probabilities now and one copy earlier. No gradient reaches `earlier`."""
    dtype = torch.promote_types(logprobs.dtype, torch.float32)
    logprobs, target = logprobs.to(dtype), decay * earlier.detach().to(dtype).exp()
    excess = logprobs.exp() - target
    if variant == "mse":
        return excess.square()
    if variant not in ("abs", "clip"):
        raise DittoError(f"variant must be abs, clip or mse, not {variant!r}.")
    # 1 − p comes from expm1, which keeps its digits where p is nearly 1.
    below = 1 + excess if variant == "abs" else torch.ones_like(excess)
    remainder = torch.where(excess > 0, target - logprobs.expm1(), torch.where(excess < 0, below, 1))
    return -remainder.clamp(min=_SMALLEST_REMAINDER).log()

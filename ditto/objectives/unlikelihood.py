"""Unlikelihood (Welleck et al. 2020)."""

from torch import Tensor

_SMALLEST_REMAINDER = 1e-5


def unlikelihood(logprobs: Tensor) -> Tensor:
    """−log(1 − p), element by element."""
    return -(-logprobs.expm1()).clamp(min=_SMALLEST_REMAINDER).log()


def ul_token(target: Tensor, earlier: Tensor, is_candidate: Tensor, alpha: float) -> Tensor:
    """MLE, plus α times the unlikelihood of the earlier targets.

    target: tokens, log-probabilities. earlier: tokens × k, those of the distinct earlier targets other than the
    present one, where `is_candidate` is true.
    """
    return alpha * (unlikelihood(earlier) * is_candidate).sum(1) - target

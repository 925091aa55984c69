"""Unlikelihood training (Welleck et al. 2020)."""

from dataclasses import dataclass

from torch import Tensor

from ditto.recipe.term import LossTerm, TokenLogprobs

_SMALLEST_REMAINDER = 1e-5


@dataclass(frozen=True)
class TokenUnlikelihood(LossTerm):
    """Cross-entropy, plus `alpha` times the unlikelihood of the distinct earlier targets other than the present one."""

    alpha: float

    name = "rival"
    reads = ("earlier",)
    statistic_keys = ("mle_loss",)

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        is_negative = tokens.is_earlier & ~tokens.earlier_is_target
        return self.alpha * (_unlikelihood(tokens.earlier) * is_negative).sum(1) - tokens.target

    def statistics(self, tokens: TokenLogprobs) -> dict[str, tuple[Tensor, Tensor | int]]:
        return {"mle_loss": (-tokens.target, len(tokens.target))}


@dataclass(frozen=True)
class SequenceUnlikelihood(LossTerm):
    """The unlikelihood of each repeat."""

    name = "ul_seq"
    is_penalty = True
    reads = ("repeat",)
    only_repeats = True

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        return _unlikelihood(tokens.repeat[tokens.is_repeat])


def _unlikelihood(logprobs: Tensor) -> Tensor:
    """−log(1 − p), element by element."""
    return -(-logprobs.expm1()).clamp(min=_SMALLEST_REMAINDER).log()

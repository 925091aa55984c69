"""ScaleGrad (Lin et al. 2021)."""

import math
from dataclasses import dataclass

from torch import Tensor

from ditto.recipe.term import LossTerm, TokenLogprobs


@dataclass(frozen=True)
class ScaleGrad(LossTerm):
    """Cross-entropy after the probability of every token that is no earlier target is scaled by `gamma`."""

    gamma: float

    name = "rival"
    reads = ("earlier",)
    statistic_keys = ("mle_loss",)

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        is_novel = ~tokens.earlier_is_target.any(1)
        earlier_mass = (tokens.earlier.exp() * tokens.is_earlier).sum(1)
        total_mass = self.gamma + (1 - self.gamma) * earlier_mass
        return total_mass.log() - tokens.target - math.log(self.gamma) * is_novel

    def statistics(self, tokens: TokenLogprobs) -> dict[str, tuple[Tensor, Tensor | int]]:
        return {"mle_loss": (-tokens.target, len(tokens.target))}

"""ScaleGrad (Lin et al. 2021)."""

import math

from torch import Tensor


def scalegrad(target: Tensor, earlier: Tensor, is_candidate: Tensor, is_novel: Tensor, gamma: float) -> Tensor:
    """Cross-entropy after the probability of every token that is not an earlier target is scaled by γ.

    target: tokens, log-probabilities; `is_novel` marks those that are no earlier target.
    earlier: tokens × k, those of the distinct earlier targets, where `is_candidate` is true.
    """
    seen_mass = (earlier.exp() * is_candidate).sum(1)
    return (gamma + (1 - gamma) * seen_mass).log() - target - math.log(gamma) * is_novel

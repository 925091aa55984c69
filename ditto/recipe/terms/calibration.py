"""Keeping the data's own repeats, such as a name's second mention, as likely as they are."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ditto.recipe.term import LossTerm, TokenLogprobs

_SMALLEST_MASS = 1e-5


@dataclass(frozen=True)
class RepeatCalibration(LossTerm):
    """−log P where the data repeats a bigram and −log(1 − P) elsewhere. P is the mass of all tokens that would.

    Its minimum is the data's own rate of repeats, so a high weight resists the penalties and overshoots nothing.
    """

    name = "calibration"
    reads = ("earlier", "has_followed")

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        repeats = (tokens.has_followed & tokens.earlier_is_target).any(1)
        logprobs = tokens.earlier.masked_fill(~tokens.has_followed, -torch.inf)
        other_mass = (1 - logprobs[~repeats].exp().sum(1)).clamp(min=_SMALLEST_MASS)
        return -torch.cat([logprobs[repeats].logsumexp(1), other_mass.log()])

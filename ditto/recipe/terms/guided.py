"""Following a guide: the reference model, made to dislike what the row has written already."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ditto.recipe.term import LossTerm, TokenLogprobs
from ditto.recipe.terms.kl import topk_kl

# A softmax this sharp stands in for the first choice, which has no gradient.
_TEMPERATURE = 0.5
# In logits. Beyond this a token is simply bad, and a larger cost would only add noise.
_LARGEST_COST = 6.0


@dataclass(frozen=True)
class Guided(LossTerm):
    """The guide's logit for a token written c times is the reference's less `aversion`·√c, and the repeat is left out.

    Near a loop the plain reference wants another repeat. The guide is both fluent and new. A token also loses
    `overuse_aversion` times its `overuse`, so that the texts differ from each other as the data's do.
    """

    aversion: float
    end_aversion: float = 0.0
    overuse_aversion: float = 0.0

    reads = ("repeat", "topk", "times_written")

    def shift(self, tokens: TokenLogprobs) -> Tensor:
        """(n, k): the guide's logits less the reference's."""
        is_end, left_out = tokens.topk_is_end, tokens.topk_is_repeat
        shift = -self.aversion * tokens.times_written.sqrt() - self.overuse_aversion * tokens.overuse
        # Ending would be the easy way out of every repeat, so the end gains nothing on the best other token.
        best_before = tokens.ref_topk.masked_fill(is_end, -torch.inf).amax(1, keepdim=True)
        best_after = (tokens.ref_topk + shift).masked_fill(is_end | left_out, -torch.inf).amax(1, keepdim=True)
        return torch.where(is_end, best_after - best_before - self.end_aversion, shift)


@dataclass(frozen=True)
class AverseKL(Guided):
    """KL divergence from the guide."""

    name = "anchor"

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        return topk_kl(tokens.topk, tokens.ref_topk, tokens.topk_is_repeat, self.shift(tokens))


@dataclass(frozen=True)
class Regret(Guided):
    """How far the model's first choice lies below the guide's, in the guide's logits.

    A KL pulls on the whole distribution, against what the data teaches. This falls silent once the choice is right.
    """

    name = "regret"

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        left_out = tokens.topk_is_repeat
        guide = (tokens.ref_topk + self.shift(tokens)).masked_fill(left_out, -torch.inf)
        costs = (guide.amax(1, keepdim=True) - guide).clamp(max=_LARGEST_COST)
        choices = (tokens.topk / _TEMPERATURE).masked_fill(left_out, -torch.inf).softmax(1)
        return (choices * costs).sum(1)

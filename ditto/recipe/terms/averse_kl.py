"""KL divergence from a reference model that is made to dislike what the row has written already."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ditto.recipe.term import LossTerm, TokenLogprobs
from ditto.recipe.terms.kl import topk_kl


@dataclass(frozen=True)
class AverseKL(LossTerm):
    """The reference's logit for a token written c times is lowered by `aversion`·√c, and the repeat is left out.

    Near a loop the plain reference wants another repeat. This target is both fluent and new.
    """

    aversion: float

    name = "anchor"
    reads = ("repeat", "topk", "times_written")

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        is_end, left_out = tokens.topk_is_end, tokens.topk_is_repeat
        shift = -self.aversion * tokens.times_written.sqrt()
        # Ending would be the easy way out of every repeat, so the end keeps its odds against the best other token.
        best_before = tokens.ref_topk.masked_fill(is_end, -torch.inf).amax(1, keepdim=True)
        best_after = (tokens.ref_topk + shift).masked_fill(is_end | left_out, -torch.inf).amax(1, keepdim=True)
        shift = torch.where(is_end, best_after - best_before, shift)
        return topk_kl(tokens.topk, tokens.ref_topk, left_out, shift)

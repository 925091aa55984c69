"""The way out of a loop: first turn to something new, and end the text if it goes on repeating."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ditto.recipe.term import LossTerm, TokenLogprobs
from ditto.recipe.terms.kl import topk_kl

# Beyond this, what is left of the reference's distribution is noise.
_LARGEST_TURN = 8.0


@dataclass(frozen=True)
class Escape(LossTerm):
    """KL from a reference model whose logits are changed where a row is marked as stuck.

    At a "turn", a token that has followed the present one c times is lowered by `turn`·√c. Under "pressure", the exit
    is raised by `ending` times that mark. Since both only shift the reference's logits, the text changes course where
    the reference has a good alternative, and ends where an end is natural, and not in the middle of a word.
    """

    turn: float
    ending: float

    name = "escape"
    reads = ("topk", "times_followed", "exit")

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        lowered = (self.turn * tokens.times_followed.sqrt()).clamp(max=_LARGEST_TURN) * tokens.mark("turn")[:, None]
        is_exit = tokens.ref_topk_ids == tokens.exit_ids[:, None]
        raised = self.ending * tokens.mark("pressure")[:, None] * is_exit
        divergence = topk_kl(tokens.topk, tokens.ref_topk, torch.zeros_like(is_exit), raised - lowered)
        return divergence[is_stuck(tokens)]


@dataclass(frozen=True)
class Hold(LossTerm):
    """KL from the unchanged reference model, on every token that `Escape` leaves alone."""

    name = "anchor"
    reads = ("topk",)

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        return topk_kl(tokens.topk, tokens.ref_topk, tokens.topk_is_repeat)[~is_stuck(tokens)]


def is_stuck(tokens: TokenLogprobs) -> Tensor:
    """(n,): where either mark is set."""
    return (tokens.mark("turn") > 0) | (tokens.mark("pressure") > 0)

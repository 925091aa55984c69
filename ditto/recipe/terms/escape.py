"""The way out of a loop: first turn to something new, and end the text if it goes on repeating.

Both losses rank one token above another, which is all that greedy decoding asks for, and fade once it is so.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ditto.recipe.term import LossTerm, TokenLogprobs
from ditto.recipe.terms.kl import topk_kl

_TURN_MARGIN = 1.0
_LARGEST_EXIT_MARGIN = 3.0


@dataclass(frozen=True)
class Turn(LossTerm):
    """Where a row's mark "turn" is set, rank the reference's best new token above the repeat.

    A token is new if it has not followed the present one before. The mark says how many logits behind the repeat it
    may be: where the reference has nothing that close, any other word would be junk, and the position is held.

    Attributes:
        strict: rank it above every token that is not new. Else lowering all words may leave a line break on top.
    """

    strict: bool = False

    name = "turn"
    is_penalty = True
    reads = ("topk", "times_followed", "exit")

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        turns, alternative = _turns(tokens)
        new = tokens.topk.gather(1, alternative[:, None])[:, 0]
        old = tokens.topk.masked_fill(~_is_old(tokens), -torch.inf).amax(1) if self.strict else tokens.target
        return nn.functional.softplus(old - new + _TURN_MARGIN)[turns]


@dataclass(frozen=True)
class Exit(LossTerm):
    """Where the mark "pressure" is set, rank the exit above every other token, by a margin that grows with it."""

    name = "exit"
    is_penalty = True
    reads = ("topk", "exit")

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        is_exit, pressure = tokens.ref_topk_ids == tokens.exit_ids[:, None], tokens.mark("pressure")
        going_on = tokens.topk.masked_fill(is_exit, -torch.inf).amax(1)
        leaving = tokens.topk.masked_fill(~is_exit, -torch.inf).amax(1)
        return nn.functional.softplus(going_on - leaving + pressure.clamp(max=_LARGEST_EXIT_MARGIN))[pressure > 0]


@dataclass(frozen=True)
class Hold(LossTerm):
    """KL from the reference model, on the tokens that the other two leave alone.

    Where a text is "stale" and the model has left the reference's first choice, it has escaped, and is not pulled back.
    """

    name = "anchor"
    reads = ("topk", "times_followed", "exit")

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        has_escaped = (tokens.mark("stale") > 0) & (tokens.target_ids != tokens.ref_topk_ids[:, 0])
        is_free = _turns(tokens)[0] | (tokens.mark("pressure") > 0) | has_escaped
        return topk_kl(tokens.topk, tokens.ref_topk, tokens.topk_is_repeat)[~is_free]


def _turns(tokens: TokenLogprobs) -> tuple[Tensor, Tensor]:
    """Where a turn is made, and the column among the top k of the token to turn to. Both (n,)."""
    best_new, column = tokens.ref_topk.masked_fill(_is_old(tokens), -torch.inf).max(1)
    reach = tokens.mark("turn")
    return (reach > 0) & (tokens.ref_topk[:, 0] - best_new < reach), column


def _is_old(tokens: TokenLogprobs) -> Tensor:
    """(n, k): which of the top k would repeat something, or leave the text."""
    is_target = tokens.ref_topk_ids == tokens.target_ids[:, None]
    is_exit = tokens.ref_topk_ids == tokens.exit_ids[:, None]
    return is_target | is_exit | tokens.topk_is_end | (tokens.times_followed > 0)

"""Two losses that rank a repeat below the best other token, which is all that greedy decoding asks for.

p is the probability of the repeat, and q that of the likeliest other top-k token that does not end the text.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ditto.recipe.term import LossTerm, TokenLogprobs

_RELAPSE_MARGIN = 1.0


@dataclass(frozen=True)
class Contrast(LossTerm):
    """log(1 + p/q) on a first repeat, with no gradient to q. It fades as p nears 1, which spares a quotation.

    That only lowers the leading token, so over a long run it wears the distribution flat. With `lifts`, q gains what
    the repeat loses, and a constant factor 1 − p keeps the fading.
    """

    lifts: bool = False

    name = "contrast"
    is_penalty = True
    reads = ("repeat", "topk")
    only_repeats = True

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        is_first = tokens.is_repeat & ~tokens.repeats_a_repeat
        if not self.lifts:
            return nn.functional.softplus(tokens.repeat - _best_other(tokens).detach())[is_first]
        doubt = -tokens.repeat.detach().expm1()
        return (doubt * nn.functional.softplus(tokens.repeat - _best_other(tokens)))[is_first]


@dataclass(frozen=True)
class Relapse(LossTerm):
    """log(1 + e·p/q) on a repeat of a repeat. The gradient reaches q, so it works in a loop that is certain."""

    name = "relapse"
    is_penalty = True
    reads = ("repeat", "topk")
    only_repeats = True

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        return nn.functional.softplus(tokens.repeat - _best_other(tokens) + _RELAPSE_MARGIN)[tokens.repeats_a_repeat]


def _best_other(tokens: TokenLogprobs) -> Tensor:
    """log q, as (n,)."""
    return tokens.topk.masked_fill(tokens.topk_is_repeat | tokens.topk_is_end, -torch.inf).amax(1)

"""Two losses that rank a repeat below the best other token, which is all that greedy decoding asks for.

In both, `repeat` holds one log-probability per token, `others` is tokens × k, and q is the likeliest of those.
"""

from torch import Tensor, nn

_RELAPSE_MARGIN = 1.0


def contrast(repeat: Tensor, others: Tensor) -> Tensor:
    """log(1 + p / q), with no gradient to q. It fades as p nears 1, which spares a quotation that is under way."""
    return nn.functional.softplus(repeat - others.detach().amax(1))


def relapse(repeat: Tensor, others: Tensor) -> Tensor:
    """log(1 + e·p / q). The gradient reaches q, so it keeps its strength in a loop that the model is sure of."""
    return nn.functional.softplus(repeat - others.amax(1) + _RELAPSE_MARGIN)

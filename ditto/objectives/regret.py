"""Regret: how much worse the model's first choice is than a guide's, in the guide's own logits.

A KL divergence pulls on the whole distribution, and so undoes what the data teaches. Greedy decoding reads only the
first choice, and this loss falls silent once that is right.
"""

from torch import Tensor

# A softmax this sharp stands in for the argmax, which has no gradient.
_TEMPERATURE = 0.5
# Beyond this a token is simply bad, and a larger number would only add noise.
_LARGEST_COST = 6.0


def regret(logprobs: Tensor, guide: Tensor, left_out: Tensor) -> Tensor:
    """For each token. All three are tokens × k, and the candidates marked `left_out` cannot be chosen."""
    guide = guide.masked_fill(left_out, -1e4)
    costs = (guide.amax(1, keepdim=True) - guide).clamp(max=_LARGEST_COST)
    choices = (logprobs / _TEMPERATURE).masked_fill(left_out, -1e4).softmax(1)
    return (choices * costs).sum(1)

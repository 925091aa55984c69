"""A loss over the output head that never holds all the logits and never computes them twice.

Every loss of ours reads a few log-probabilities per token, and otherwise only detached ones from earlier tokens.
So one pass in token order can take each chunk's gradient while that chunk's logits are still at hand.
"""

from collections.abc import Callable, Iterator
from math import ceil
from typing import Any

import torch
from torch import Tensor

from ditto.models import onednn
from ditto.models.head import Head

# (log-probabilities of one chunk's candidates, the chunk's rows, the detached table of all rows so far) -> loss
Objective = Callable[[Tensor, slice, Tensor], Tensor]

_CHUNK_LOGITS = 2**25
_FEWEST_CHUNK_ROWS = 256
# Gradients of the logits are mostly tiny, and float16 would round them to zero.
_HALF_HEADROOM = 16.0


def chunk_rows(tokens: int, vocabulary: int) -> int:
    """How many tokens' logits are held at a time. The chunks are of one size."""
    most_rows = max(_CHUNK_LOGITS // vocabulary, _FEWEST_CHUNK_ROWS)
    chunk_count = max(ceil(tokens / most_rows), 1)
    return max(ceil(tokens / chunk_count), 1)


def logit_chunks(head: Head, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Iterator[tuple[slice, Tensor]]:
    """Float32 logits for one slice of the rows after another, in a buffer that the next slice overwrites.

    hidden is (tokens, width), weight (vocabulary, width), and each slice's logits (its tokens, vocabulary).
    """
    size = chunk_rows(len(hidden), len(weight))
    buffer = hidden.new_empty(size, len(weight))
    for start in range(0, len(hidden), size):
        chunk = hidden[start : start + size]
        yield slice(start, start + len(chunk)), head.logits(chunk, weight, bias, out=buffer[: len(chunk)])


def in_compute_type(hidden: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """hidden, (tokens, width), and weight, (vocabulary, width), in the type that autocast would use."""
    device = hidden.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    return hidden.to(weight.device, dtype), weight.to(dtype)


class ChunkedLoss(torch.autograd.Function):
    """hidden: tokens × width. candidates: tokens × k, the ids whose log-probabilities the objective reads."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        head: Head,
        candidates: Tensor,
        objective: Objective,
    ) -> Tensor:
        """The scalar loss. The gradients of hidden, weight and bias are computed along with it, and kept."""
        wants_hidden, wants_weight, wants_bias = ctx.needs_input_grad[:3]
        hidden_grad = torch.empty_like(hidden, dtype=torch.float32) if wants_hidden else None
        weight_grad = torch.zeros_like(weight, dtype=torch.float32) if wants_weight else None
        bias_grad = weight.new_zeros(len(weight), dtype=torch.float32) if wants_bias else None
        hidden, weight = in_compute_type(hidden, weight)
        table = hidden.new_zeros(candidates.shape, dtype=torch.float32)
        total = table.new_zeros(())
        with torch.autocast(hidden.device.type, enabled=False):
            for rows, logits in logit_chunks(head, hidden, weight, bias):
                slope = None if head.cap is None else 1 - (logits / head.cap).square_()
                loss, grad, unit = _loss_and_gradient(logits, candidates[rows], rows, table, objective, weight.dtype)
                total += loss
                unit = unit * head.scale
                if slope is not None:
                    grad *= slope
                if bias_grad is not None:
                    bias_grad += grad.sum(0) * unit
                grad = grad.to(weight.dtype)
                if hidden_grad is not None:
                    product = onednn.linear(grad, weight.T) if onednn.suits_onednn(weight) else grad @ weight
                    hidden_grad[rows] = product.float() * unit
                if weight_grad is not None and weight.dtype == torch.float32:
                    weight_grad.addmm_(grad.T, hidden[rows] * unit)
                elif weight_grad is not None:
                    weight_grad.addcmul_(grad.T @ hidden[rows], unit)
        ctx.gradients = [hidden_grad, weight_grad, bias_grad]
        return total

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        """The kept gradients, times the scalar `upstream`."""
        # Scaled in place and let go of, so that the weight's gradient exists only once.
        gradients, ctx.gradients = ctx.gradients, None
        return *(None if grad is None else grad.mul_(upstream) for grad in gradients), None, None, None


def _loss_and_gradient(
    logits: Tensor, candidates: Tensor, rows: slice, table: Tensor, objective: Objective, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """The chunk's loss, and its gradient in multiples of a unit. The gradient is written over `logits`.

    logits is (chunk, vocabulary), candidates (chunk, k), and table (all tokens, k) takes their log-probabilities.
    """
    logits -= logits.amax(1, keepdim=True)
    chosen = logits.gather(1, candidates)
    # Below this a probability is too small to count, and the denormal numbers that follow would stall a CPU.
    mass = logits.clamp_(min=-50).exp_().sum(1, keepdim=True)
    table[rows] = chosen - mass.log()
    with torch.enable_grad():
        logprobs = table[rows].clone().requires_grad_()
        loss = objective(logprobs, rows, table)
        (coefficients,) = torch.autograd.grad(loss, logprobs)
    unit = coefficients.abs().max().clamp(min=1e-30) / (_HALF_HEADROOM if dtype == torch.float16 else 1)
    coefficients = coefficients / unit
    pull = coefficients.sum(1, keepdim=True)
    # d log p(c) / d logit(v) = [v = c] − p(v)
    grad = logits.mul_(-pull.masked_fill_(pull.abs() < 1e-10, 0) / mass).scatter_add_(1, candidates, coefficients)
    return loss.detach(), grad, unit

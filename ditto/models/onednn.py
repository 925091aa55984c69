"""Matrix products by oneDNN. Torch gives float32 to MKL, which on AMD's AVX-512 cores runs at half their speed."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from ditto import ranks
from ditto.models.structure import base_of

# Below this many weights, the call costs more than it saves.
_SMALLEST_LAYER = 2**16
# Weights in oneDNN's own layout are a copy for each direction, which only a small model can afford.
_MOST_REORDERED_WEIGHTS = 5e8
_TYPICAL_ROWS = 64


def suits_onednn(weight: Tensor) -> bool:
    is_wide_cpu = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.backends.mkldnn.is_available()
    is_plain = type(weight) in (Tensor, nn.Parameter) and weight.is_cpu and weight.dtype == torch.float32
    return is_wide_cpu and is_plain and weight.numel() >= _SMALLEST_LAYER


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """(..., in) to (..., out), for a weight of (out, in). It has no gradient."""
    result: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return result


@contextmanager
def onednn_layers(model: nn.Module, is_training: bool = False) -> Iterator[None]:
    """Inside the block the large linear layers, but for the head, run by oneDNN.

    No weight may change there, except that with `is_training` those with a gradient may.
    """
    head = base_of(model).get_output_embeddings()
    layers: list[Any] = [
        layer
        for layer in model.modules()
        if type(layer) in (nn.Linear, Conv1D) and layer is not head and "forward" not in vars(layer)
    ]
    layers = [layer for layer in layers if suits_onednn(layer.weight) and ranks.world_size() == 1]
    is_small = sum(layer.weight.numel() for layer in layers) <= _MOST_REORDERED_WEIGHTS
    for layer in layers:
        layer.forward = _Forward(layer, reorder=is_small and not (is_training and layer.weight.requires_grad))
    try:
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)


class _Forward:
    """A linear layer's `forward`, and the product that its backward pass needs."""

    def __init__(self, layer: Any, reorder: bool) -> None:
        self._layer, self._reorder = layer, reorder

    def __call__(self, inputs: Tensor) -> Tensor:
        layer = self._layer
        is_usual = inputs.is_cpu and inputs.dtype == torch.float32 and inputs.numel()
        if not is_usual or torch.is_autocast_enabled("cpu"):
            return torch.as_tensor(type(layer).forward(layer, inputs))
        if not torch.is_grad_enabled():
            return self.times_weight(inputs, layer.bias)
        return torch.as_tensor(_Linear.apply(inputs, self._weight, layer.bias, self))

    def times_weight(self, inputs: Tensor, bias: Tensor | None) -> Tensor:
        return linear(inputs, self._reordered if self._reorder else self._weight, bias)

    def times_transpose(self, gradient: Tensor) -> Tensor:
        return linear(gradient, self._reordered_transpose if self._reorder else self._weight.T)

    @property
    def _weight(self) -> Tensor:
        """(out, in). GPT-2's Conv1D stores the transpose."""
        weight: Tensor = self._layer.weight
        return weight.T if isinstance(self._layer, Conv1D) else weight

    @cached_property
    def _reordered(self) -> Tensor:
        return _in_onednn_layout(self._weight)

    @cached_property
    def _reordered_transpose(self) -> Tensor:
        return _in_onednn_layout(self._weight.T)


class _Linear(torch.autograd.Function):
    """`linear` with its gradients."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, layer: _Forward) -> Tensor:
        context.layer = layer
        context.save_for_backward(inputs if weight.requires_grad else None)
        return layer.times_weight(inputs, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (inputs,), rows = context.saved_tensors, gradient.flatten(0, -2)
        of_inputs, of_weight, of_bias, _ = context.needs_input_grad
        return (
            context.layer.times_transpose(gradient) if of_inputs else None,
            linear(rows.T, inputs.flatten(0, -2).T) if of_weight else None,
            rows.sum(0) if of_bias else None,
            None,
        )


def _in_onednn_layout(weight: Tensor) -> Tensor:
    result: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), _TYPICAL_ROWS)
    return result

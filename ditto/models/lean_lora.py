"""LoRA layers for inference, in three tensor operations each. No weight is merged, copied or changed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import linear


@contextmanager
def lean_lora(model: nn.Module) -> Iterator[None]:
    """Spares peft's bookkeeping in every call. It skips dropout, so the model must be in evaluation mode."""
    layers: list[Any] = [module for module in model.modules() if _is_plain_lora(module)]
    for layer in layers:
        (name,) = layer.active_adapters
        down, up = layer.lora_A[name].weight, layer.lora_B[name].weight
        layer.forward = partial(_forward, layer.base_layer.forward, down, up, layer.scaling[name])
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def _forward(base: Callable[[Tensor], Tensor], down: Tensor, up: Tensor, scale: float, inputs: Tensor) -> Tensor:
    """[..., in] -> [..., out], for down [rank, in] and up [out, rank]."""
    return base(inputs).add_(linear(linear(inputs, down), up), alpha=scale)


def _is_plain_lora(layer: Any) -> bool:
    """One active, unmerged LoRA with no variant such as DoRA, on an ordinary linear layer of the same precision."""
    if (type(layer).__module__, type(layer).__name__) != ("peft.tuners.lora.layer", "Linear"):
        return False
    names = layer.active_adapters
    if layer.disable_adapters or layer.merged or layer.lora_variant or len(names) != 1 or names[0] not in layer.lora_A:
        return False
    base, up = layer.base_layer, layer.lora_B[names[0]]
    is_patched = "forward" in vars(layer)
    return type(base) is nn.Linear and not is_patched and up.bias is None and up.weight.dtype == base.weight.dtype

"""A model's dense feed-forward blocks, and rewiring a few of their neurons through a LoRA."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

# The projections into the activation, into what multiplies it, and out of the block. Phi-3 has the first two as one.
_LAYOUTS = (
    ("gate_proj", "up_proj", "down_proj"),
    ("gate_up_proj", "gate_up_proj", "down_proj"),
    ("c_fc", None, "c_proj"),
    ("dense_h_to_4h", None, "dense_4h_to_h"),
    ("fc1", None, "fc2"),
)


@dataclass(frozen=True)
class FeedForward:
    """down(activation(gate(x)) · up(x)), or the same with no `up`."""

    gate: Any
    up: Any
    down: Any

    @property
    def has_lora(self) -> bool:
        return hasattr(self.down, "lora_A")

    @property
    def width(self) -> int:
        """How many neurons it has."""
        return int(self.down.nx if isinstance(self.down, Conv1D) else self.down.in_features)

    @property
    def has_own_up(self) -> bool:
        return self.up is not None and self.up is not self.gate

    @property
    def rank(self) -> int:
        return len(_lora_of(self.down)[0])

    @property
    def trained(self) -> list[nn.Parameter]:
        """The LoRA weights that say what the rewired neurons write, and how strongly. None can open a shut gate."""
        return [_lora_of(self.down)[1], *([_lora_of(self.up)[0]] if self.has_own_up else [])]

    @torch.no_grad()
    def rewire(self, neurons: Tensor, gates: Tensor, ups: Tensor, up_pace: float, down_pace: float) -> None:
        """Give k neurons the inputs `gates`, (k, width), and let them write nothing yet. The LoRA must be new.

        Args:
            ups: the weights that `up` gets, of the same shape.
            up_pace: what a change of 1 in a trained weight does to that projection, before LoRA's own scaling.
            down_pace: the same for `down`.
        """
        _replace_rows(self.gate, neurons, gates, first_rank=0, pace=1)
        if self.up is not None:
            is_fused = self.up is self.gate
            rows, first_rank = neurons + self.width * is_fused, len(neurons) * is_fused
            _replace_rows(self.up, rows, ups, first_rank, pace=up_pace)
        reading, writing, scaling = _lora_of(self.down)
        reading.zero_()
        reading[torch.arange(len(neurons)), neurons] = down_pace
        writing[:, : len(neurons)] = -_base_weight(self.down)[:, neurons] / (down_pace * scaling)

    def silence(self) -> None:
        """Leave the trained weights with no gradient, so that this block never changes."""
        _lora_of(self.down)[0].data.zero_()


def feed_forwards(model: nn.Module) -> list[FeedForward]:
    families = (dict(module.named_children()) for module in model.modules())
    return [
        FeedForward(children[gate], children.get(str(up)), children[down])
        for children in families
        for gate, up, down in _LAYOUTS
        if {gate, up or gate, down} <= children.keys()
    ]


def _replace_rows(layer: Any, rows: Tensor, weights: Tensor, first_rank: int, pace: float) -> None:
    reading, writing, scaling = _lora_of(layer)
    ranks = first_rank + torch.arange(len(rows))
    reading[ranks] = ((weights - _base_weight(layer)[rows]) / (pace * scaling)).to(reading)
    writing[rows, ranks] = pace


def _lora_of(layer: Any) -> tuple[nn.Parameter, nn.Parameter, float]:
    """A, B and the scaling."""
    (name,) = layer.active_adapters
    return layer.lora_A[name].weight, layer.lora_B[name].weight, layer.scaling[name]


def _base_weight(layer: Any) -> Tensor:
    """As (out, in), in float32 even where it is stored in 4 bits."""
    from peft.utils.integrations import dequantize_module_weight

    weight: Tensor = dequantize_module_weight(layer.get_base_layer()).detach().float()
    return weight.T if layer.fan_in_fan_out else weight

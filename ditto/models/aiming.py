"""Aiming a new LoRA, so that it reads only what sets some tokens apart and is all but silent on the others.

A row of LoRA's A becomes C⁻¹m, for the mean input m of one group of tokens and the second moment C of the tokens that
must not change. That is Fisher's discriminant. A is then frozen, and training finds only what to write: B.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from ditto.data.examples import Row
from ditto.models.head import find_head
from ditto.models.logprobs import batch_of_rows, read_logprobs

# Of the kept inputs of all layers together, in bfloat16.
_MOST_KEPT_VALUES = 2**30
_RIDGE = 0.1
# The clearest layer's reading of a group, in typical sizes of that layer's output.
_READING = 4.0


@dataclass(frozen=True)
class Target:
    """A text, with the input positions that must not change and those that belong to each group."""

    tokens: list[int]
    held: list[int]
    groups: dict[str, list[int]]


def aim_lora(model: nn.Module, targets: Sequence[Target]) -> None:
    """The model computes what it did before, since B is still 0. Ranks beyond the number of groups go unused."""
    layers = _lora_layers(model)
    statistics = _gather(model, layers, targets)
    solved = {id(each): each.discriminants() for each in {id(each): each for each, _ in statistics}.values()}
    clearest = torch.stack([separation for _, separation in solved.values()]).amax(0)
    for layer, (inputs, output_size) in zip(layers, statistics, strict=True):
        directions = solved[id(inputs)][0] * (_READING * output_size / clearest[:, None])
        weight = _reading_weight(layer)
        weight.data.zero_()
        weight.data[: len(directions)] = directions[: len(weight)]
    keep_aim(model)


def keep_aim(model: nn.Module) -> None:
    for layer in _lora_layers(model):
        _reading_weight(layer).requires_grad_(False)


class _Inputs:
    """A sample of the held inputs of a layer, and for each group the mean input of each row."""

    def __init__(self) -> None:
        self._held: list[Tensor] = []
        self._means: dict[str, list[Tensor]] = defaultdict(list)

    def add(self, inputs: Tensor, held: Sequence[int], groups: dict[str, list[int]]) -> None:
        """`inputs` is one row's, as (time, width)."""
        self._device = inputs.device
        self._held.append(inputs[list(held)].to("cpu", torch.bfloat16))
        for name, positions in groups.items():
            if positions:
                self._means[name].append(inputs[positions].float().mean(0).cpu())

    def discriminants(self) -> tuple[Tensor, Tensor]:
        """C⁻¹m as (groups, width), and each group's squared separation mᵀC⁻¹m as (groups,)."""
        held = torch.cat(self._held).to(self._device).float()
        held /= len(held) ** 0.5
        means = torch.stack([torch.stack(rows).mean(0) for rows in self._means.values()]).to(held)
        ridge = _RIDGE * held.square().sum(0).median().item() + torch.finfo().eps
        if len(held) >= held.shape[1]:
            directions = _solve(held.T @ held, ridge, means)
        else:  # the same by Woodbury's identity, with a matrix of the smaller side
            directions = (means - _solve(held @ held.T, ridge, means @ held.T) @ held) / ridge
        return directions.cpu(), (directions * means).sum(1).cpu()


def _solve(gram: Tensor, ridge: float, rows: Tensor) -> Tensor:
    """rows × (gram + ridge × I)⁻¹, for (k, n) and (n, n)."""
    gram = gram.double()
    gram.diagonal().add_(ridge)
    return torch.as_tensor(torch.linalg.solve(gram, rows.double().T)).T.float()


def _gather(model: nn.Module, layers: list[Any], targets: Sequence[Target]) -> list[tuple[_Inputs, float]]:
    """For each layer its inputs, which neighbours that read the same tensor share, and its output's typical size."""
    values = sum(len(target.held) for target in targets) * sum(_reading_weight(layer).shape[1] for layer in layers)
    stride = values // _MOST_KEPT_VALUES + 1
    inputs: dict[nn.Module, _Inputs] = {}
    sizes: dict[nn.Module, list[float]] = defaultdict(list)
    last_read: tuple[Tensor, _Inputs] | None = None

    def record(layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> None:
        nonlocal last_read
        sizes[layer].append(output.abs().float().median().item())
        if last_read and last_read[0] is arguments[0]:
            inputs[layer] = last_read[1]
            return
        last_read = arguments[0], inputs.setdefault(layer, _Inputs())
        inputs[layer].add(arguments[0].flatten(0, -2), target.held[::stride], target.groups)

    for target in tqdm(targets, desc="Aiming the adapter", leave=False):
        # The extra token is only predicted, and with no scored position the head does no work.
        batch = batch_of_rows(model, [Row([*target.tokens, 0], len(target.tokens) + 1)])
        find_head(model, batch.inputs)  # its one check runs the model, which must not be recorded
        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(layer.register_forward_hook(record))
            read_logprobs(model, batch, lambda logits, _: logits[:, 0], normalise=False)
    return [(inputs[layer], sum(sizes[layer]) / len(targets)) for layer in layers]


def _lora_layers(model: nn.Module) -> list[Any]:
    return [module for module in model.modules() if hasattr(module, "lora_A")]


def _reading_weight(layer: Any) -> nn.Parameter:
    """LoRA's A, as (rank, width)."""
    weight: nn.Parameter = layer.lora_A[layer.active_adapters[0]].weight
    return weight

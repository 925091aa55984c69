"""Aiming a new LoRA: it turns a few idle neurons into detectors, which fire at some tokens and at no others.

Training then finds only what those neurons write. Where they do not fire, nothing that it learns has any effect.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from ditto.data.examples import Row
from ditto.models.detectors import Detector, DetectorFit
from ditto.models.feed_forward import FeedForward, feed_forwards
from ditto.models.importance import neuron_importance
from ditto.models.shared_prefixes import reading
from ditto.models.widening import FEWEST_ADDED

# Of the kept inputs of all layers together, in bfloat16.
_MOST_KEPT_VALUES = 2**29
_MOST_LAYERS = 8
# What a turn writes can blind the detectors above it, so this share of those layers, the lowest, has only exits.
_EXITS_ONLY_SHARE = 3 / 8
# What a false alarm costs, beside a miss. A needless turn changes a word, where a needless exit loses the rest.
_FALSE_EXIT_COST, _FALSE_TURN_COST = 14.0, 6.0
# A detector's logit is multiplied by this, so that the activation function is shut just below 0.
_SHARPNESS = 4.0
# In sizes of the block's input and of its output, so that one learning rate suits every model.
_UP_PACE, _DOWN_PACE = 12.0, 3.0


@dataclass(frozen=True)
class Target:
    """A text, with the input positions at which nothing may fire and those at which each detector should.

    `exits` are by kind, and each kind gets a detector. At `fresh_breaks` the text could end, and has no reason to.
    """

    tokens: list[int]
    held: list[int]
    exits: dict[str, list[int]] = field(default_factory=dict)
    turns: list[int] = field(default_factory=list)
    is_task: bool = False
    fresh_breaks: list[int] = field(default_factory=list)


def aim_lora(model: nn.Module, targets: Sequence[Target], healthy: Sequence[Row] | None, caution: float = 0.0) -> None:
    """One neuron for each detector, in each of the layers that see loops best: those that `healthy` needs least.

    With None the model is a widened one, whose last neurons are blank. The turn then gets as many as fit.
    `caution` is what an exit at a fresh break costs, beside a miss.
    """
    blocks = _adapted_blocks(model)
    seen = _watch(model, blocks, targets)
    fits = [each.fit(caution) for each in seen]
    best = sorted(sorted(range(len(blocks)), key=lambda layer: fits[layer].loss)[:_MOST_LAYERS])
    if healthy is None:
        importances = [-torch.arange(blocks[layer].width) for layer in best]
    else:
        importances = neuron_importance(model, [blocks[layer] for layer in best], healthy)
    for block in blocks:
        block.silence()
    for layer, importance in zip(best, importances, strict=True):
        block, inputs, fit = blocks[layer], seen[layer], fits[layer]
        turns = fit.turns if layer >= best[int(_EXITS_ONLY_SHARE * len(best))] else []
        gates = _SHARPNESS * torch.stack([detector.weights for detector in (*fit.exits, *turns)])
        ups = fit.constant.expand_as(gates)
        if turns and healthy is None and block.has_own_up:
            extra = min(block.rank, FEWEST_ADDED, len(fit.constant)) - len(gates)
            gates = torch.cat([gates, gates[-1].expand(extra, -1)])
            ups = torch.cat([ups, inputs.directions_of_turns(extra)])
        idlest = importance.topk(len(gates), largest=False).indices
        block.rewire(idlest, gates, ups, _UP_PACE / fmean(inputs.input_sizes), _DOWN_PACE * fmean(inputs.output_sizes))
    keep_aim(model)


def keep_aim(model: nn.Module) -> None:
    model.requires_grad_(False)
    for block in _adapted_blocks(model):
        for weight in block.trained:
            weight.requires_grad_(True)


@dataclass(frozen=True)
class _Fit:
    """One block's detectors, of which at most one is for turns, and the weights that read a constant."""

    exits: list[Detector]
    turns: list[Detector]
    constant: Tensor

    @property
    def loss(self) -> float:
        return sum(detector.loss for detector in (*self.exits, *self.turns))


class _Seen:
    """What went through one block."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.input_sizes: list[float] = []
        self.output_sizes: list[float] = []
        self._held: dict[bool, list[Tensor]] = defaultdict(list)
        self._exits: dict[str, list[Tensor]] = defaultdict(list)
        self._turns: list[Tensor] = []
        self._fresh_breaks: list[Tensor] = []

    def add_inputs(self, inputs: Tensor, target: Target, stride: int) -> None:
        """`inputs` is one text's, as (time, width)."""
        self.input_sizes.append(inputs.float().abs().sum(1).mean().item())
        inputs = inputs.to("cpu", torch.bfloat16)
        self._held[target.is_task].append(inputs[target.held[::stride]])
        self._fresh_breaks.append(inputs[target.fresh_breaks])
        for kind, positions in target.exits.items():
            self._exits[kind] += [inputs[positions]] if positions else []
        self._turns += [inputs[target.turns]] if target.turns else []

    def add_outputs(self, outputs: Tensor) -> None:
        self.output_sizes.append(outputs.abs().float().median().item())

    def fit(self, caution: float) -> _Fit:
        held, tasks = (torch.cat(self._held[is_task]).to(self._device, torch.float32) for is_task in (False, True))
        fit = DetectorFit(held, tasks)
        breaks = torch.cat(self._fresh_breaks)
        exits = [fit.detector(texts, _FALSE_EXIT_COST, breaks, caution) for texts in self._exits.values() if texts]
        return _Fit(exits, [fit.detector(self._turns, _FALSE_TURN_COST)] if self._turns else [], fit.constant)

    def directions_of_turns(self, count: int) -> Tensor:
        """(count, width): the principal components of the turns' inputs, each with a reading of variance 1."""
        inputs = torch.cat(self._turns).to(self._device, torch.float32)
        variances, directions = torch.linalg.eigh(inputs.T.cov(correction=0))
        return torch.flip(directions / variances.clamp(min=1e-6).sqrt(), [1]).T[:count]


def _watch(model: nn.Module, blocks: Sequence[FeedForward], targets: Sequence[Target]) -> list[_Seen]:
    values = sum(len(target.held) for target in targets) * sum(block.gate.in_features for block in blocks)
    stride = values // _MOST_KEPT_VALUES + 1
    seen = [_Seen(block.gate.weight.device) for block in blocks]
    seen_by = {layer: each for block, each in zip(blocks, seen, strict=True) for layer in (block.gate, block.down)}
    latest: dict[nn.Module, Tensor] = {}

    def of_whole_text(layer: nn.Module, new: Tensor) -> Tensor:
        """(time, width). What the model did not read again is as it was for the text before."""
        new = new.flatten(0, -2)
        latest[layer] = torch.cat([latest.get(layer, new)[: len(target.tokens) - len(new)], new])
        return latest[layer]

    def before_gate(layer: nn.Module, arguments: Any) -> None:
        seen_by[layer].add_inputs(of_whole_text(layer, arguments[0]), target, stride)

    def after_down(layer: nn.Module, arguments: Any, output: Tensor) -> None:
        seen_by[layer].add_outputs(of_whole_text(layer, output))

    with reading(model, [target.tokens for target in targets]) as read, ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(block.gate.register_forward_pre_hook(before_gate))
            hooks.enter_context(block.down.register_forward_hook(after_down))
        # Sorted, a made-up loop stands beside the answer that it begins as.
        for target in tqdm(sorted(targets, key=lambda each: each.tokens), desc="Aiming the adapter", leave=False):
            read(target.tokens)
    return seen


def _adapted_blocks(model: nn.Module) -> list[FeedForward]:
    return [block for block in feed_forwards(model) if block.has_lora]

"""How much a model's answers depend on each neuron: first-order Taylor importance, as in pruning."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from ditto.data.examples import Row
from ditto.models.feed_forward import FeedForward
from ditto.models.logprobs import batch_of_rows, token_loss

# Every layer's activations are kept for the backward pass, so only this many tokens are read on each side of `start`.
_REACH = 128


@torch.enable_grad()
def neuron_importance(model: nn.Module, blocks: Sequence[FeedForward], rows: Sequence[Row]) -> list[Tensor]:
    """For each block, (neurons,): the sum over tokens of (activation × gradient of the answer's log-probability)².

    A weight before each block must require a gradient, as a new LoRA's do.
    """
    totals = {block.down: torch.zeros(()) for block in blocks}
    activations: dict[nn.Module, Tensor] = {}

    def before_down(layer: nn.Module, arguments: Any) -> None:
        activations[layer] = arguments[0]

    for row in tqdm(rows, desc="Finding idle neurons", leave=False):
        first = max(row.start - _REACH, 0)
        batch = batch_of_rows(model, [Row(row.tokens[first : row.start + _REACH], row.start - first)])
        with ExitStack() as hooks:
            for layer in totals:
                hooks.enter_context(layer.register_forward_pre_hook(before_down))
            logprob = token_loss(model, batch, batch.targets[batch.scored][:, None], lambda chunk, *_: chunk.sum())
        gradients = torch.autograd.grad(logprob, list(activations.values()))
        for (layer, values), gradient in zip(activations.items(), gradients, strict=True):
            effects = values.detach().float() * gradient
            totals[layer] = totals[layer] + effects.flatten(0, -2).square().sum(0)
    return list(totals.values())

"""Adding blank neurons to every feed-forward block. The model computes what it did, and is still of its own class."""

from copy import deepcopy
from math import gcd
from typing import Any

import torch
from torch import Tensor

from ditto.errors import DittoError
from ditto.models.feed_forward import feed_forwards

# What configs call the number of neurons in a block.
_WIDTH_NAMES = ("intermediate_size", "ffn_dim", "n_inner")
# Quantisers scale weights in groups of 32 to 256. New neurons that fill whole groups leave the others' rounding alone.
FEWEST_ADDED, _MOST_ADDED = 64, 256
_LARGEST_SHARE = 1 / 16


def added_neurons(width: int) -> int:
    """As many as keep the width a multiple of the same groups, unless the model would grow much.

    >>> [added_neurons(width) for width in (1536, 4864, 14336, 100)]
    [64, 256, 256, 64]
    """
    group = gcd(width, _MOST_ADDED)
    return group if FEWEST_ADDED <= group <= _LARGEST_SHARE * width else FEWEST_ADDED


def wider_skeleton(model: Any) -> Any:
    """The widened model with no weights. It is refused if more than the feed-forward blocks would change."""
    config, blocks = deepcopy(model.config), feed_forwards(model.get_decoder())
    widths, text = {block.width for block in blocks}, config.get_text_config()
    for name in _WIDTH_NAMES:
        if hasattr(text, name) and len(widths) == 1:
            setattr(text, name, min(widths) + added_neurons(min(widths)))
    with torch.device("meta"):
        skeleton = type(model)(config)
    shapes = {key: weight.shape for key, weight in skeleton.named_parameters()}
    changed = {weight for key, weight in model.named_parameters() if weight.shape != shapes[key]}
    layers = [layer for block in blocks for layer in (block.gate, block.up, block.down) if layer is not None]
    matrices = {layer.weight for layer in layers}
    allowed = {weight for layer in layers for weight in layer.parameters()}
    if not matrices <= changed <= allowed:
        raise DittoError(f"ditto cannot add neurons to a model of the type {config.model_type}. Add --no-widen.")
    return skeleton


@torch.no_grad()
def widen(model: Any) -> None:
    """In place, and only for saving: the layers keep their old record of their sizes."""
    skeleton = wider_skeleton(model)
    fused = [block.gate for block in feed_forwards(model) if block.gate is block.up]
    halved = {weight for layer in fused for weight in layer.parameters()}
    for key, weight in model.named_parameters():
        if (shape := skeleton.get_parameter(key).shape) != weight.shape:
            parts = weight.chunk(2 if weight in halved else 1)
            weight.data = torch.cat([_padded(part, (shape[0] // len(parts), *shape[1:])) for part in parts])
    model.config = skeleton.config


def _padded(weight: Tensor, shape: tuple[int, ...]) -> Tensor:
    result = weight.new_zeros(shape)
    result[tuple(map(slice, weight.shape))] = weight
    return result

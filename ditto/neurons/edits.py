"""Scaling neurons in the weights themselves: a cure with no training, which any runtime can load."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from ditto.errors import DittoError
from ditto.neurons.sites import NeuronSites
from ditto.storage import Json


@torch.no_grad()
def scale_in_weights(model: nn.Module, neurons: Iterable[Json], factor: float) -> None:
    """What `scale` does at every position, for good."""
    blocks = {child: block for block in model.modules() for child in block.children()}
    outputs = [_output_weights(blocks[site]) for site in NeuronSites(model).modules]
    for neuron in neurons:
        outputs[neuron["layer"]][:, neuron["index"]] *= factor


def _output_weights(block: nn.Module) -> Tensor:
    """Of a feed-forward block's last projection, as a (width, neurons) view."""
    projections = [child for child in block.children() if isinstance(child, nn.Linear | Conv1D)]
    if len(projections) < 2:
        raise DittoError(f"ditto does not know which weights of {type(block).__name__} read its neurons.")
    return projections[-1].weight.T if isinstance(projections[-1], Conv1D) else projections[-1].weight

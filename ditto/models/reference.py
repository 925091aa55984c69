"""The model as it was before training."""

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ditto.models.layers import fuse_activations
from ditto.models.structure import device_of, unwrap

# Gives a reference model for the length of a `with` block.
Reference = Callable[[], AbstractContextManager[nn.Module]]


class ReferenceModel:
    """Under LoRA, the model with its adapter off, which costs no memory. Otherwise a copy of the trained weights."""

    def __init__(self, model: nn.Module) -> None:
        self._model = unwrap(model)
        self._copy = None if hasattr(self._model, "disable_adapter") else _frozen_copy(self._model)

    @contextmanager
    def __call__(self) -> Iterator[nn.Module]:
        if self._copy is not None:
            yield self._copy.to(device_of(self._model))
            return
        trained = [parameter for parameter in self._model.parameters() if parameter.requires_grad]
        with self._model.disable_adapter():
            yield self._model
        # Switching the adapter back on does not restore every flag.
        for parameter in trained:
            parameter.requires_grad_(True)


def _frozen_copy(model: Any) -> nn.Module:
    """Built anew, since a deep copy would take along hooks, shards and a `forward` patched by another library."""
    with torch.device("meta"):
        twin: nn.Module = type(model)(copy.deepcopy(model.config))
    copies: dict[int, nn.Parameter] = {}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if id(parameter) not in copies:
            copies[id(parameter)] = nn.Parameter(_whole(parameter), requires_grad=False)
        _assign(twin, name, copies[id(parameter)])
    for name, buffer in model.named_buffers(remove_duplicate=False):
        _assign(twin, name, buffer.clone())
    fuse_activations(twin)
    return twin.eval()


def _whole(parameter: Any) -> Tensor:
    if hasattr(parameter, "ds_id"):
        import deepspeed

        with deepspeed.zero.GatheredParameters(parameter):
            return torch.clone(parameter.data)
    if hasattr(parameter, "full_tensor"):
        return torch.clone(parameter.full_tensor().detach())
    # A frozen weight will not change, so the copy shares it.
    return torch.clone(parameter.data) if parameter.requires_grad else torch.detach(parameter)


def _assign(model: nn.Module, name: str, value: Tensor) -> None:
    owner, _, attribute = name.rpartition(".")
    setattr(model.get_submodule(owner), attribute, value)

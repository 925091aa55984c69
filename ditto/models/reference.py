"""The reference model: the model as training found it."""

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from ditto import ranks
from ditto.errors import DittoError
from ditto.models.layers import fuse_activations
from ditto.models.structure import device_of, unwrap

# Gives a reference model for the length of a `with` block.
Reference = Callable[[], AbstractContextManager[nn.Module]]


class ReferenceModel:
    """The model as it is when this is made. Call it for a `with` block in which that model can be run.

    With an adapter it is the same module, with the adapter's first weights swapped in, or with the adapter off if it
    began as a no-op. Otherwise it is a second module with a copy of the trained weights, sharded if the model is.

    Args:
        autocast: the mixed precision of the trained model, which the second module would lack.
    """

    def __init__(self, model: nn.Module, autocast: Callable[[], AbstractContextManager[Any]] = nullcontext) -> None:
        self._model, self._autocast = unwrap(model), autocast
        self._copy = None if getattr(self._model, "peft_config", None) else _frozen_copy(self._model)
        trained = {} if self._copy else dict(self._trained())
        self._first_weights = {name: _whole(weight) for name, weight in trained.items()}
        self._is_fresh_lora = hasattr(self._model, "disable_adapter") and _is_fresh_lora(
            self._first_weights, self._model
        )

    def __call__(self) -> AbstractContextManager[nn.Module]:
        if self._copy is not None:
            return self._second_module(self._copy)
        return self._adapter_off() if self._is_fresh_lora else self._first_weights_swapped_in()

    def _trained(self) -> list[tuple[str, nn.Parameter]]:
        return [(name, weight) for name, weight in self._model.named_parameters() if weight.requires_grad]

    @contextmanager
    def _second_module(self, module: nn.Module) -> Iterator[nn.Module]:
        if not any(map(_is_sharded, self._model.parameters())):
            module.to(device_of(self._model))
        elif not any(map(_is_sharded, module.parameters())):
            _shard(module, device_of(self._model))
        with self._autocast():
            yield module

    @contextmanager
    def _adapter_off(self) -> Iterator[nn.Module]:
        flags = [(weight, weight.requires_grad) for weight in self._model.parameters()]
        with self._model.disable_adapter():
            yield self._model
        # Switching the adapter back on does not restore every flag.
        for weight, flag in flags:
            weight.requires_grad_(flag)

    @contextmanager
    def _first_weights_swapped_in(self) -> Iterator[nn.Module]:
        weights = {name: weight for name, weight in self._model.named_parameters() if name in self._first_weights}
        if len(weights) < len(self._first_weights) or any(map(_is_sharded, weights.values())):
            raise DittoError(
                "Under ZeRO-3 or FSDP, the reference model needs an adapter that begins as a no-op. Merge this one "
                "into the model and add a new LoRA, or use DDP or ZeRO-2."
            )
        latest = {name: weight.data for name, weight in weights.items()}
        try:
            _set_data(weights, self._first_weights)
            yield self._model
        finally:
            _set_data(weights, latest)


def _is_fresh_lora(trained: dict[str, Tensor], model: Any) -> bool:
    """Whether LoRA's B matrices are 0 and nothing but the adapter is trained. Not so for PiSSA, OLoRA or a used one."""
    outputs = [weight for name, weight in model.named_parameters() if "lora_B" in name or "lora_embedding_A" in name]
    only_the_adapter = all("lora_" in name or "modules_to_save" in name for name in trained)
    return bool(outputs) and only_the_adapter and not any(_whole(weight).any() for weight in outputs)


def _set_data(weights: dict[str, nn.Parameter], values: dict[str, Tensor]) -> None:
    """Point each weight at the tensor of its name, which has its shape. Nothing is copied."""
    for name, weight in weights.items():
        weight.data = values[name].to(weight.data)
    torch.clear_autocast_cache()  # it would hand out casts of the weights that were there before


def _is_sharded(parameter: Any) -> bool:
    return hasattr(parameter, "ds_id") or hasattr(parameter, "full_tensor")


def _shard(model: Any, device: torch.device) -> None:
    """Spread a frozen model over all ranks, layer by layer. FSDP can do so beside any engine."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(device.type, (ranks.world_size(),))
    layers = [module for module in model.modules() if type(module).__name__ in (model._no_split_modules or ())]
    for module in (*layers, model):
        fully_shard(module, mesh=mesh, reshard_after_forward=True)


def _frozen_copy(model: Any) -> nn.Module:
    """Built anew, since a deep copy would take along hooks, shards and a `forward` patched by another library."""
    with torch.device("meta"):
        twin: nn.Module = type(model)(copy.deepcopy(model.config))
    copies: dict[int, nn.Parameter] = {}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if id(parameter) not in copies:
            # A sharded model would not fit the device whole.
            whole = _whole(parameter).cpu() if _is_sharded(parameter) else _whole(parameter)
            copies[id(parameter)] = nn.Parameter(whole, requires_grad=False)
        _assign(twin, name, copies[id(parameter)])
    for name, buffer in model.named_buffers(remove_duplicate=False):
        _assign(twin, name, buffer.clone())
    fuse_activations(twin)
    return twin.eval()


def _whole(parameter: Any) -> Tensor:
    """A parameter's present value, in its full shape, gathered from all ranks if it is sharded."""
    if hasattr(parameter, "ds_id"):
        import deepspeed

        with deepspeed.zero.GatheredParameters(parameter):
            return torch.clone(parameter.data)
    if hasattr(parameter, "full_tensor"):
        return torch.clone(parameter.full_tensor().detach())
    # A frozen weight will not change, so the copy shares it.
    return torch.clone(parameter.data) if parameter.requires_grad else torch.detach(parameter)


def _assign(model: nn.Module, name: str, value: Tensor) -> None:
    """Set the parameter or buffer with this dotted name."""
    owner, _, attribute = name.rpartition(".")
    setattr(model.get_submodule(owner), attribute, value)

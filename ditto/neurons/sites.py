"""Where a model's neurons are: the activation function of each feed-forward block of its decoder."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache, PreTrainedModel
from transformers.activations import ACT2CLS

from ditto.errors import DittoError
from ditto.models.structure import base_of, is_seq2seq

# (layer, activations as batch × time × neurons, their positions as batch × time) -> new activations, or None
Visitor = Callable[[int, Tensor, Tensor], Tensor | None]

_ACTIVATIONS = tuple({entry[0] if isinstance(entry, tuple) else entry for entry in ACT2CLS.values()})
_HOW_TO_NAME = (
    "Name one module per layer whose output is the neurons, with the setting module and a pattern such as "
    "'*.mlp.act_fn'. print(model) lists the names."
)


class NeuronSites:
    """Found by their class, or by a glob `pattern` on module names."""

    def __init__(self, model: nn.Module, pattern: str | None = None) -> None:
        base = base_of(model)
        root = base.get_decoder() if is_seq2seq(model) else base
        inside = set(root.modules())
        named = {name: module for name, module in base.named_modules() if module in inside}
        if pattern:
            names = [name for name in named if fnmatchcase(name, pattern)]
        else:
            names = [name for name, module in named.items() if _is_activation(module) and _layer_of(name)]
            if any("expert" in name for name in named):
                raise DittoError(f"In a mixture of experts a token passes only some neurons. {_HOW_TO_NAME}")
            if len(set(map(_layer_of, names))) < len(names):
                raise DittoError(f"The layers have several activations each, such as {names[:2]}. {_HOW_TO_NAME}")
        if not names:
            raise DittoError(
                f"No module {f'matches {pattern!r}' if pattern else 'looks like an activation'}. {_HOW_TO_NAME}"
            )
        self.modules = [named[name] for name in names]
        # The innermost model around the sites is called with the mask and the cache, whatever wraps it.
        stacks = [m for m in named.values() if isinstance(m, PreTrainedModel) and set(self.modules) <= set(m.modules())]
        self._stack = stacks[-1]

    @contextmanager
    def visiting(self, visit: Visitor) -> Iterator[None]:
        """Positions count a row's own tokens from 0, through padding and the cache; padding has a negative one."""
        positions = torch.empty(0, 0)

        def note_positions(stack: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
            nonlocal positions
            names = inspect.signature(stack.forward).parameters
            positions = _positions(dict(zip(names, arguments, strict=False)) | keywords)

        def hook_for(layer: int) -> Callable[[nn.Module, Any, Tensor], Tensor | None]:
            def hook(module: nn.Module, arguments: Any, output: Tensor) -> Tensor | None:
                if not isinstance(output, Tensor) or output.shape[:-1].numel() != positions.numel():
                    raise DittoError(f"{type(module).__name__} does not give one vector per token. {_HOW_TO_NAME}")
                # OPT flattens batch and time.
                changed = visit(layer, output.reshape(*positions.shape, -1), positions.to(output.device))
                return None if changed is None else changed.reshape(output.shape)

            return hook

        with ExitStack() as hooks:
            hooks.enter_context(self._stack.register_forward_pre_hook(note_positions, with_kwargs=True))
            for layer, module in enumerate(self.modules):
                hooks.enter_context(module.register_forward_hook(hook_for(layer)))
            yield


def _is_activation(module: nn.Module) -> bool:
    # Some families, such as BLOOM, bring a class of their own.
    return isinstance(module, _ACTIVATIONS) or type(module).__name__.lower().endswith(("gelu", "activation"))


def _layer_of(name: str) -> str | None:
    return next((part for part in name.split(".") if part.isdecimal()), None)


def _positions(inputs: dict[str, Any]) -> Tensor:
    """(batch, time): each new token's position in its own row, from the arguments of a forward call."""
    tokens = inputs["input_ids"] if inputs.get("input_ids") is not None else inputs["inputs_embeds"]
    rows, length = tokens.shape[:2]
    mask = inputs.get("attention_mask")
    if isinstance(mask, Tensor) and mask.ndim == 2:
        return (mask.long().cumsum(1) * mask.long() - 1)[:, -length:]
    if isinstance(given := inputs.get("position_ids"), Tensor):
        return given.expand(rows, length)
    cached = next((value.get_seq_length() for value in inputs.values() if isinstance(value, Cache)), 0)
    return (torch.arange(length, device=tokens.device) + int(cached)).expand(rows, length)

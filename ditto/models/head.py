"""Reaching a model's output head from inside the model's own forward pass.

DDP, ZeRO-3 and FSDP hook `forward`: calling the body and reading the head's weight outside it lets ranks drift
apart or finds the weight sharded. So the head's `forward` is swapped for the length of one ordinary call.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from ditto.errors import DittoError
from ditto.models import onednn
from ditto.models.structure import base_of, evaluating, unwrap

logger = logging.getLogger(__name__)

# Large enough for a soft cap to bend them, which a young model's own logits are not.
_CHECKED_LOGIT_SIZE = 40.0
_BLOCK_WORDS_PER_THREAD = 256
_ONEDNN_BLOCK_WORDS = 8192


@dataclass(frozen=True)
class Head:
    """A linear output layer and what the model does to its result: cap·tanh((scale·x + shift) / cap)."""

    layer: nn.Linear
    scale: float
    cap: float | None
    owner: nn.Module

    def logits(self, hidden: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor | None = None) -> Tensor:
        """From (tokens, width) to (tokens, vocabulary), in float32. `out` is a buffer of that shape to reuse."""
        logits = _product(hidden, weight, out).float()
        if bias is not None:
            logits += bias
        if self.scale != 1:
            logits *= self.scale
        if (shift := getattr(self.owner, "final_logits_bias", None)) is not None:
            logits += shift
        return logits if self.cap is None else logits.div_(self.cap).tanh_().mul_(self.cap)


_checked: WeakKeyDictionary[nn.Module, bool] = WeakKeyDictionary()


def find_head(model: nn.Module, inputs: Mapping[str, Any]) -> Head | None:
    """The head, if we can reproduce the model's logits with it. That is checked once per model."""
    base = base_of(model)
    layer = base.get_output_embeddings()
    config = base.config.get_text_config()
    scale = getattr(config, "logit_scale", None) or getattr(config, "lm_head_multiplier", None) or 1.0
    scale /= getattr(config, "logits_scaling", None) or 1.0
    head = Head(layer, scale, getattr(config, "final_logit_softcapping", None), base)
    # DataParallel copies the modules for each call.
    is_plain = _is_linear(layer) and not isinstance(model, nn.DataParallel)
    inner = unwrap(model)
    if inner not in _checked:
        _checked[inner] = is_plain and _reproduces_logits(inner, head, inputs)
        if not _checked[inner]:
            logger.warning(
                "%s has a head that ditto cannot chunk. Using its full logits, which takes more memory.",
                type(base).__name__,
            )
    return head if is_plain and _checked[inner] else None


def call_with_head(model: nn.Module, head: Head, inputs: Mapping[str, Any], work: Callable[[Tensor], Tensor]) -> Tensor:
    """Run the model, with `work(hidden states)` in place of its head, and return the result of that."""
    results: list[Tensor] = []

    def divert(layer: nn.Module, arguments: tuple[Tensor, ...], result: Tensor) -> Tensor:
        # The last hook to run, so `result` carries what the engines attach for the backward pass.
        results.append(result)
        return arguments[0].new_zeros(len(arguments[0]), 1, head.layer.out_features)

    def deliver(*_: object) -> dict[str, Tensor]:
        # The first hook to run, so that DDP and FSDP see the result as the model's output.
        return {"result": results.pop()}

    with (
        forward_replaced(head.layer, torch.compiler.disable(work)),
        head.layer.register_forward_hook(divert),
        unwrap(model).register_forward_hook(deliver, prepend=True),
    ):
        result: Tensor = model(**inputs)["result"]
    return result


def quick_head(model: nn.Module) -> AbstractContextManager[None]:
    """For calls without gradients: a plain head computes its usual result by the faster product."""
    layer = base_of(model).get_output_embeddings()

    def forward(hidden: Tensor) -> Tensor:
        if torch.is_autocast_enabled(hidden.device.type):
            return nn.Linear.forward(layer, hidden)
        logits: Tensor = _product(hidden.flatten(0, -2), layer.weight).unflatten(0, hidden.shape[:-1])
        return logits if layer.bias is None else logits.add_(layer.bias)

    is_plain = _is_linear(layer) and "forward" not in vars(layer)
    return forward_replaced(layer, forward) if is_plain and layer.weight.is_cpu else nullcontext()


def logits_in(output: Any) -> Tensor:
    """A model's output as (batch, time, vocabulary)."""
    logits = output.get("logits") if isinstance(output, Mapping) else output[0]
    if not isinstance(logits, Tensor) or logits.ndim != 3:
        raise DittoError(
            "The model returns no logits, even without labels. Switch off the patch that hides them "
            "(for Unsloth set UNSLOTH_RETURN_LOGITS=1; for Liger, fused_linear_cross_entropy=False)."
        )
    return logits


def _is_linear(layer: nn.Module | None) -> bool:
    """A subclass of Linear may compute anything."""
    return getattr(type(layer), "forward", None) is nn.Linear.forward


def _product(hidden: Tensor, weight: Tensor, out: Tensor | None = None) -> Tensor:
    """hidden × weightᵀ. A CPU is up to twice as fast when each block of the vocabulary stays in its cache."""
    out = hidden.new_empty(len(hidden), len(weight)) if out is None else out
    by_onednn = onednn.suits_onednn(weight) and hidden.numel() > 0
    cpu_block = _ONEDNN_BLOCK_WORDS if by_onednn else _BLOCK_WORDS_PER_THREAD * torch.get_num_threads()
    block = cpu_block if hidden.is_cpu else len(weight)
    for words, logits in zip(weight.split(block), out.split(block, dim=1), strict=True):
        if by_onednn:
            logits.copy_(onednn.linear(hidden, words))
        else:
            torch.mm(hidden, words.T, out=logits)
    return out


def _reproduces_logits(model: nn.Module, head: Head, inputs: Mapping[str, Any]) -> bool:
    layer, ours = head.layer, []

    def both_ways(hidden: Tensor) -> Tensor:
        largest = nn.Linear.forward(layer, hidden).abs().max().clamp(min=1e-3)
        hidden = (hidden * (_CHECKED_LOGIT_SIZE / largest)).to(hidden.dtype)
        ours.append(head.logits(hidden.flatten(0, -2).to(layer.weight.dtype), layer.weight, layer.bias))
        return nn.Linear.forward(layer, hidden)

    few = {key: inputs[key][:1, :4] for key in ("input_ids", "decoder_input_ids") if key in inputs}
    with evaluating(model), forward_replaced(layer, both_ways):
        theirs = logits_in(model(**few, use_cache=False)).flatten(0, 1).float()
    if len(ours) != 1 or ours[0].shape != theirs.shape:
        return False
    is_mixed = hasattr(model, "_original_forward") or torch.is_autocast_enabled(theirs.device.type)
    is_exact = layer.weight.dtype == torch.float32 and not is_mixed
    return bool((ours[0] - theirs).abs().max() <= theirs.abs().max() * (1e-3 if is_exact else 3e-2))


@contextmanager
def forward_replaced(layer: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """Inside the block the layer runs `forward`. Its hooks stay."""
    # With a device_map, `forward` is accelerate's hook, which calls the real one under this name.
    name = "_old_forward" if hasattr(layer, "_hf_hook") else "forward"
    patched_before = vars(layer).get(name)
    setattr(layer, name, forward)
    try:
        yield
    finally:
        delattr(layer, name)
        if patched_before is not None:
            setattr(layer, name, patched_before)

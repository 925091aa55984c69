"""Counting the memory of training on tensors that have shapes and no data, so that any model can be sized anywhere."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ditto.models.chunked_loss import chunk_rows
from ditto.models.head import forward_replaced
from ditto.models.structure import base_of, is_seq2seq

# NF4 with double quantization has 4.127 bits a weight.
_BYTES_IN_4_BITS = 4.127 / 8
# In float32: the gradient, and AdamW's two moments.
_TRAINING_BYTES = 12


@dataclass(frozen=True)
class MemoryCount:
    """In bytes. `cache_per_answer` is needed for each row of a batch in generation, when no activations are kept."""

    weights: int
    optimizer: int
    reference: int
    activations: int
    head: int
    cache_per_answer: int

    @property
    def peak(self) -> int:
        return self.weights + self.optimizer + self.reference + self.activations + self.head


def count_memory(
    build: Callable[[], Any], rows: int, tokens: int, *, checkpointing: bool, in_4bit: bool, copies_weights: bool
) -> MemoryCount:
    """For one device that trains on a batch of (rows, tokens).

    Args:
        build: makes the model, with its adapter and its frozen weights.
        copies_weights: a reference model keeps a copy of the trained weights.
    """
    with torch.device("meta"):
        model = build().train()
    # On the meta device attention takes its quadratic form. Fake tensors get the kernels of a real one.
    with FakeTensorMode(allow_non_fake_inputs=True):
        _make_fake(model)
        base = base_of(model)
        if checkpointing:
            base.gradient_checkpointing_enable({"use_reentrant": False})
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        for weight in trained:
            weight.grad = torch.zeros_like(weight)
        activations = _activation_peak(model, torch.zeros(rows, tokens, dtype=torch.long))
    config, head = base.config.get_text_config(), base.get_output_embeddings()
    linear = (module.weight for module in model.modules() if isinstance(module, nn.Linear) and module is not head)
    quantized = {weight for weight in linear if in_4bit and not weight.requires_grad}
    sizes = (w.numel() * (_BYTES_IN_4_BITS if w in quantized else w.element_size()) for w in model.parameters())
    trained_count, value_bytes = sum(weight.numel() for weight in trained), head.weight.element_size()
    # A chunk of logits, and for weights in half precision a second in float32.
    logit_bytes = 4 if value_bytes == 4 else 4 + 2 * value_bytes
    return MemoryCount(
        weights=round(sum(sizes)),
        optimizer=_TRAINING_BYTES * trained_count,
        reference=4 * trained_count * copies_weights,
        activations=activations,
        head=chunk_rows(rows * tokens, len(head.weight)) * len(head.weight) * logit_bytes,
        cache_per_answer=2 * config.num_hidden_layers * _key_width(config) * tokens * value_bytes,
    )


def _make_fake(model: nn.Module) -> None:
    """Tied weights stay tied."""
    fakes = {w: nn.Parameter(torch.empty(w.shape, dtype=w.dtype), w.requires_grad) for w in model.parameters()}
    for module in model.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            setattr(module, name, fakes[weight])
        for name, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, name, torch.empty(buffer.shape, dtype=buffer.dtype))


def _activation_peak(model: nn.Module, tokens: torch.Tensor) -> int:
    """Of a forward and a backward pass over `tokens`, (rows, time), without the head."""
    inputs = {"input_ids": tokens, **({"decoder_input_ids": tokens} if is_seq2seq(model) else {})}
    head, live = base_of(model).get_output_embeddings(), _LiveBytes()
    with live, forward_replaced(head, lambda hidden: hidden[..., :1]):
        model(**inputs, use_cache=False).logits.sum().backward()
    return live.peak


def _key_width(config: Any) -> int:
    heads = getattr(config, "num_attention_heads", 0)
    head_size = getattr(config, "head_dim", None) or config.hidden_size // max(heads, 1)
    return int((getattr(config, "num_key_value_heads", None) or heads) * head_size)


class _LiveBytes(TorchDispatchMode):
    """The most bytes that the tensors made inside the block took at one time."""

    def __init__(self) -> None:
        super().__init__()
        self.peak = self._now = 0
        self._seen: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A view or an in-place result shares the storage of an input.
        self._seen.update(_storages((args, kwargs)))
        result = operation(*args, **(kwargs or {}))
        for storage in _storages(result):
            if storage not in self._seen:
                self._seen.add(storage)
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size: int) -> None:
        self._now += size
        self.peak = max(self.peak, self._now)


def _storages(values: object) -> list[torch.UntypedStorage]:
    return [leaf.untyped_storage() for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]

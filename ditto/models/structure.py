"""Facts about a model, whatever it is wrapped in."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

UNLIMITED = 1_000_000


def unwrap(model: nn.Module) -> Any:
    """The model inside DDP, DeepSpeed and torch.compile. A peft wrapper stays."""
    while isinstance(inner := model._modules.get("module") or model._modules.get("_orig_mod"), nn.Module):
        model = inner
    # DeepSpeed keeps the model in the instance's own dictionary.
    return unwrap(inner) if isinstance(inner := vars(model).get("module"), nn.Module) else model


def base_of(model: nn.Module) -> Any:
    """The transformers model, inside a peft wrapper too."""
    inner = unwrap(model)
    return inner.get_base_model() if hasattr(inner, "get_base_model") else inner


def is_seq2seq(model: nn.Module) -> bool:
    return bool(getattr(base_of(model).config, "is_encoder_decoder", False))


def text_modules(model: Any) -> set[nn.Module]:
    """The modules that text passes through, which leaves out a vision tower."""
    if is_seq2seq(model) or model.config.get_text_config() is model.config:
        return set(model.modules())
    return {*model.get_decoder().modules(), *model.get_output_embeddings().modules()}


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def position_limit(config: Any) -> int:
    return int(getattr(config.get_text_config(decoder=True), "max_position_embeddings", None) or UNLIMITED)


def configured(model: nn.Module, name: str) -> Any:
    """A token id from the generation config, or else from the model's."""
    base = base_of(model)
    value = getattr(getattr(base, "generation_config", None), name, None)
    return getattr(base.config.get_text_config(), name, None) if value is None else value


def as_ids(ids: int | list[int] | None) -> set[int]:
    return set() if ids is None else {ids} if isinstance(ids, int) else set(ids)


def end_ids(model: nn.Module, tokenizer: Any) -> set[int]:
    """Every token that ends a text, by the model's word or the tokenizer's."""
    return as_ids(configured(model, "eos_token_id")) | as_ids(tokenizer.eos_token_id)


def decoder_start(model: nn.Module) -> int:
    start = configured(model, "decoder_start_token_id")
    return int(configured(model, "bos_token_id") or 0 if start is None else start)


def pad_id(model: nn.Module) -> int:
    """Any valid token serves, since padding is always masked."""
    token = configured(model, "pad_token_id")
    return token if isinstance(token, int) and 0 <= token < base_of(model).config.get_text_config().vocab_size else 0


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """No dropout and no gradients; each module gets its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        # By `train`, parents first, since transformers swaps its kernels there and an inference kernel has no backward.
        for module, training in modes:
            if module.training != training:
                module.train(training)


def is_checkpointing(model: nn.Module) -> bool:
    """Whether activations are computed again in the backward pass."""
    return any(getattr(module, "gradient_checkpointing", False) for module in model.modules())

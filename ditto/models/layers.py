"""Changes to how a model's layers run, which leave its weights and its config as they are."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn
from transformers.activations import NewGELUActivation

from ditto.models.structure import base_of

_TOKEN_SETTINGS = ("bos_token_id", "eos_token_id", "pad_token_id")


def fuse_activations(model: nn.Module) -> None:
    """GPT-2 spells its GELU out in eight operations. Torch's own is the same function in one, with less memory."""
    for module in model.modules():
        # The module stays, and with it any hook. A patched `forward` would not: transformers drops it in `train()`.
        if type(module) is NewGELUActivation:
            vars(module)["approximate"] = "tanh"
            module.__class__ = nn.GELU


def switch_off_dropout(model: nn.Module) -> None:
    """In the modules only, so that a saved config keeps its rates."""
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        for name, value in vars(module).items():
            if name.endswith("dropout") and isinstance(value, float):
                setattr(module, name, 0.0)


def keep_differentiable(model: nn.Module) -> None:
    """On some CPUs bitsandbytes repacks a 4-bit layer at its first inference, and no gradient passes it after that."""
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            vars(module)["support_avx512bf16_for_cpu"] = False


@contextmanager
def settings_kept(model: nn.Module) -> Iterator[None]:
    """The trainer writes the tokenizer's special tokens into the model's configs. This takes that back afterwards."""
    base = base_of(model)
    config, generation = base.config.get_text_config(), copy.deepcopy(base.generation_config)
    tokens = {name: getattr(config, name) for name in _TOKEN_SETTINGS if hasattr(config, name)}
    yield
    base.generation_config = generation
    config.update(tokens)

"""LoRA, through peft. Import this only after `require_extra("peft", …)`."""

import math
from typing import Any

import peft

from ditto.errors import DittoError
from ditto.models.feed_forward import feed_forwards
from ditto.models.structure import is_seq2seq, text_modules

_LINEAR_CLASSES = ("Linear", "Linear4bit", "Conv1D")


def add_lora(model: Any, rank: int, top_layers: int | None = None, only_feed_forward: bool = False) -> Any:
    """On the language model's linear layers but the head. With `top_layers`, only on that many from the top."""
    task = "SEQ_2_SEQ_LM" if is_seq2seq(model) else "CAUSAL_LM"
    transposed = any(type(module).__name__ == "Conv1D" for module in model.modules())
    first_layer = model.config.get_text_config().num_hidden_layers - top_layers if top_layers else 0
    eligible = text_modules(model)
    if only_feed_forward:
        eligible &= {layer for block in feed_forwards(model) for layer in (block.gate, block.up, block.down)}
    linear = {name: module for name, module in model.named_modules() if type(module).__name__ in _LINEAR_CLASSES}
    excluded = [name for name, module in linear.items() if module not in eligible or _layer_of(name) < first_layer]
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules="all-linear",
        task_type=task,
        fan_in_fan_out=transposed,
        exclude_modules=excluded or None,
    )
    try:
        return peft.get_peft_model(model, config)
    except ValueError as error:
        raise DittoError(f"peft cannot put a LoRA on this model: {error} Leave out --lora.") from error


def _layer_of(name: str) -> float:
    return next((int(part) for part in name.split(".") if part.isdecimal()), math.inf)


def base_name(folder: str) -> str:
    return str(peft.PeftConfig.from_pretrained(folder).base_model_name_or_path)


def load_saved(model: Any, folder: str) -> Any:
    """To be trained on."""
    return peft.PeftModel.from_pretrained(model, folder, is_trainable=True)


def merge_saved(model: Any, folder: str) -> Any:
    merged: Any = peft.PeftModel.from_pretrained(model, folder)
    return merged.merge_and_unload().requires_grad_(True)

"""LoRA, through peft. Import this only after `require_extra("peft", …)`."""

from typing import Any

import peft

from ditto.models.structure import is_seq2seq


def add_lora(model: Any, rank: int, top_layers: int | None = None) -> Any:
    """On every linear layer but the head. With `top_layers`, the backward pass ends that many layers from the top."""
    task = "SEQ_2_SEQ_LM" if is_seq2seq(model) else "CAUSAL_LM"
    transposed = any(type(module).__name__ == "Conv1D" for module in model.modules())
    layers = getattr(model.config.get_text_config(), "num_hidden_layers", 0)
    lower_layers = "|".join(map(str, range(layers - top_layers))) if top_layers else ""
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules="all-linear",
        task_type=task,
        fan_in_fan_out=transposed,
        exclude_modules=rf"[^0-9]*\.({lower_layers})\..*" if lower_layers else None,
    )
    return peft.get_peft_model(model, config)


def base_name(folder: str) -> str:
    return str(peft.PeftConfig.from_pretrained(folder).base_model_name_or_path)


def merge_saved(model: Any, folder: str) -> Any:
    merged: Any = peft.PeftModel.from_pretrained(model, folder)
    return merged.merge_and_unload().requires_grad_(True)

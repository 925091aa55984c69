"""LoRA, through peft. Import this only after `require_extra("peft", …)`."""

from typing import Any

import peft

from ditto.models.structure import is_seq2seq


def add_lora(model: Any, rank: int) -> Any:
    task = "SEQ_2_SEQ_LM" if is_seq2seq(model) else "CAUSAL_LM"
    transposed = any(type(module).__name__ == "Conv1D" for module in model.modules())
    config = peft.LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type=task, fan_in_fan_out=transposed
    )
    return peft.get_peft_model(model, config)


def base_name(folder: str) -> str:
    return str(peft.PeftConfig.from_pretrained(folder).base_model_name_or_path)


def merge_saved(model: Any, folder: str) -> Any:
    merged: Any = peft.PeftModel.from_pretrained(model, folder)
    return merged.merge_and_unload().requires_grad_(True)

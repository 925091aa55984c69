"""The TrainingArguments of a run: our defaults, under the user's."""

from pathlib import Path
from typing import Any, get_type_hints

import torch
from transformers import TrainingArguments

from ditto.errors import DittoError, require_extra
from ditto.models.loading import Checkpoint, fast_precision
from ditto.storage import Json

_UPDATES = 100
_LEARNING_RATE, _LORA_LEARNING_RATE = 1.5e-4, 1e-3
_WARM_UP = 5
_TUNED_WIDTH, _TUNED_WEIGHT_SIZE = 768, 0.125


def with_defaults(given: Json) -> Json:
    if "output_dir" in given:
        raise DittoError("Name the output folder with --out, and not with output_dir.")
    defaults: Json = {
        "per_device_train_batch_size": 2,
        "adam_beta2": 0.99,
        "warmup_steps": 0 if given.get("max_steps") in range(1, 2 * _WARM_UP) else _WARM_UP,
        "logging_steps": 10,
        "save_total_limit": 2,
        "seed": 42,
    }
    if "num_train_epochs" not in given:
        defaults["max_steps"] = _UPDATES
    if given.get("use_cpu") or not torch.accelerator.is_available():
        # Without use_cpu, a launch on several CPU processes silently runs each on its own.
        defaults |= {"use_cpu": True, "dataloader_pin_memory": False}
    elif (precision := fast_precision()) and not given.keys() & {"bf16", "fp16"}:
        defaults[precision] = True
    return {**defaults, **given}


def default_learning_rate(model: Checkpoint, lora: bool) -> float:
    """Adam moves each weight by about the rate, which is a larger change to small weights and to a wide layer."""
    width = getattr(model.config.get_text_config(), "hidden_size", _TUNED_WIDTH)
    scale = min(_TUNED_WIDTH / width, 1) * min(model.weight_size() / _TUNED_WEIGHT_SIZE, 1)
    # Rounded, so that another machine resumes with the same number.
    return _LORA_LEARNING_RATE if lora else float(f"{_LEARNING_RATE * scale:.2g}")


def training_arguments(values: Json, folder: Path, checks: int) -> TrainingArguments:
    """With `checks`, the run validates that many times and ends on its best checkpoint."""
    _check_numbers(values)
    if values.get("deepspeed"):
        require_extra("deepspeed", "--deepspeed")
    steps = values.get("max_steps", -1)
    schedule: Json = {"save_steps": min(max(steps // 8, 10), 500) if steps > 0 else 500}
    # With no checkpoints there is none to choose.
    if checks and "no" not in (values.get("save_strategy"), values.get("eval_strategy")):
        schedule |= {
            "eval_strategy": "steps",
            "eval_steps": -(-steps // checks) if steps > 0 else min(1 / checks, 0.999),
        }
        schedule |= {"metric_for_best_model": "ditto_score", "greater_is_better": False}
    try:
        arguments = TrainingArguments(output_dir=str(folder), **{**schedule, **values})
    except (ValueError, TypeError, ImportError) as error:
        raise DittoError(f"The training arguments are not valid: {error}") from error
    # Set afterwards, which spares the rule that saving and validating share an interval: `fit` saves at both.
    arguments.load_best_model_at_end = arguments.eval_strategy != "no" and bool(arguments.metric_for_best_model)
    if arguments.deepspeed and arguments.use_cpu:
        import deepspeed

        # On CPUs nothing tells DeepSpeed of the other processes before ZeRO-3 loads the model.
        deepspeed.init_distributed("gloo")
    return arguments


def _check_numbers(values: Json) -> None:
    """TrainingArguments checks neither type nor sign, and would fail only after the first evaluation."""
    hints = get_type_hints(TrainingArguments, localns={"ParallelismConfig": Any})
    for name, value in values.items():
        kinds = {int: (int,), float: (int, float), bool: (bool,)}.get(hints.get(name))  # type: ignore[arg-type]
        if kinds and type(value) not in kinds:
            raise DittoError(f"{name} must be {'true or false' if bool in kinds else 'a number'}, not {value!r}.")
    for name in ("learning_rate", "per_device_train_batch_size", "gradient_accumulation_steps", "num_train_epochs"):
        if not values.get(name, 1) > 0:
            raise DittoError(f"{name} must be above 0, not {values[name]}.")
    if values.get("max_steps") == 0:
        raise DittoError("max_steps must be above 0. To measure without training, use `ditto evaluate`.")

"""The TrainingArguments of one stage, with its schedule of validations and checkpoints."""

from math import ceil
from pathlib import Path
from typing import Any, get_type_hints

from transformers import TrainingArguments

from ditto.errors import DittoError, require_extra
from ditto.storage import Json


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
            "eval_steps": ceil(steps / checks) if steps > 0 else min(1 / checks, 0.999),
        }
        schedule |= {"metric_for_best_model": "ditto_score", "greater_is_better": False}
    try:
        # The run uploads its finished model itself.
        arguments = TrainingArguments(output_dir=str(folder), **{**schedule, **values, "push_to_hub": False})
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

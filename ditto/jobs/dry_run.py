"""What a run would read, and the time and memory that it would take. Nothing is trained or written."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from math import ceil
from pathlib import Path
from typing import Any

import torch
from accelerate.utils.memory import should_reduce_batch_size

from ditto.data.corpus import Corpus
from ditto.data.examples import Prompt, Row
from ditto.generation.decoding import Decoding
from ditto.generation.local import LocalGenerator
from ditto.jobs.experiment import Experiment
from ditto.jobs.fitting import prepared
from ditto.jobs.run_config import RunConfig
from ditto.models.loading import Checkpoint
from ditto.models.logprobs import score_rows
from ditto.models.memory import MemoryCount, count_memory
from ditto.models.structure import position_limit
from ditto.recipe.config import DittoConfig
from ditto.storage import Json

_SAMPLED_ROWS = 1000
_USUAL_PROMPT_TOKENS, _TASK_ROW_TOKENS, _TASK_ANSWER_TOKENS = 64, 160, 72
_TIMED_TOKENS, _TIMED_ANSWERS, _TIMED_STEPS = 128, 8, 16
# Answers end, or are stopped in a loop, at about this share of their limit.
_USED_SHARE = 0.4
# The reference model's pass, the forward pass and the backward pass, in forward passes.
_PASSES_PER_UPDATE = 3.5


def dry_run(experiment: Experiment) -> Json:
    with tempfile.TemporaryDirectory(prefix="ditto-") as scratch:
        corpus = experiment.read(Path(scratch))
        config, original = experiment.config, experiment.original
        given = _longest_given_row(corpus, config)
        longest = min(_longest_row(given, config.ditto), position_limit(original.config))
        memory = training_memory(original, config, longest)
        return {
            "kind": "dry run",
            "config": config.as_json(),
            "data": corpus and _what_was_read(corpus, experiment.fields_read),
            "row_tokens": longest,
            "bytes": {**asdict(memory), "peak": memory.peak},
            "seconds": _seconds(original, config, len(corpus.train) if corpus else config.data.own_samples, given),
            "warnings": experiment.warnings,
        }


def training_memory(model: Checkpoint, config: RunConfig, row_tokens: int) -> MemoryCount:
    lora = config.run.lora
    return count_memory(
        lambda: prepared(model.skeleton(model.frozen_dtype if lora else torch.float32), model, config),
        config.training["per_device_train_batch_size"],
        row_tokens,
        checkpointing=config.training.get("gradient_checkpointing", False),
        in_4bit=config.loading.load_in_4bit,
        copies_weights=config.ditto.needs_original or config.run.checks > 0,
    )


def _what_was_read(corpus: Corpus, fields: str) -> Json:
    sizes = {"train": len(corpus.train), "validation": len(corpus.validation), "test": len(corpus.test)}
    return {"fields": fields, **sizes, "logged_loops": len(corpus.logged_loops), "has_answers": corpus.has_answers}


def _longest_given_row(corpus: Corpus | None, config: RunConfig) -> int:
    rows = corpus.train[:_SAMPLED_ROWS]["input_ids"] if corpus else []
    return max(map(len, rows), default=config.data.max_length)


def _longest_row(given: int, recipe: DittoConfig) -> int:
    if recipe.penalises and recipe.mines_long_answers:
        return given + recipe.answer_tokens
    if recipe.penalises and recipe.mined_share:
        return max(given, max(recipe.mined_prefix) + recipe.mined_tokens)
    return given


def _seconds(checkpoint: Checkpoint, config: RunConfig, examples: int, longest: int) -> Json | None:
    """For each stage, its tokens over the speed that the model has here. None if the model does not fit."""
    try:
        per_read, per_written = _seconds_per_token(checkpoint)
    except RuntimeError as error:
        if should_reduce_batch_size(error):
            return None
        raise
    recipe, training, evaluation = config.ditto, config.training, config.evaluation
    batch = training["per_device_train_batch_size"] * training.get("gradient_accumulation_steps", 1)
    rows = batch * training["max_steps"] if "max_steps" in training else ceil(examples * training["num_train_epochs"])
    if not recipe.penalises:
        mined, row_tokens = 0.0, float(longest)
    elif recipe.mines_long_answers:
        cured = 1 - recipe.cure_after if recipe.learn_data else 1
        answer = _USED_SHARE * recipe.answer_tokens
        mined = cured * (answer + recipe.task_share * _TASK_ANSWER_TOKENS) / recipe.answer_reuse
        own_rows = _USUAL_PROMPT_TOKENS + answer + recipe.task_share * _TASK_ROW_TOKENS
        row_tokens = cured * own_rows + recipe.learn_data * max(longest, _USUAL_PROMPT_TOKENS)
    else:
        mined = recipe.mix * recipe.mined_share * recipe.mined_tokens
        row_tokens = longest + mined + recipe.copy_share * recipe.copy_length

    def measuring(prompts: int, tasks: int) -> float:
        written = prompts * _USED_SHARE * evaluation.new_tokens + tasks * _TASK_ANSWER_TOKENS
        return written * (per_written + per_read)

    validations = config.run.checks + bool(config.run.checks)
    return {
        "mining": rows * mined * per_written,
        "training": rows * row_tokens * _PASSES_PER_UPDATE * per_read,
        "validation": validations * measuring(config.run.validation_prompts, config.run.validation_tasks),
        "evaluation": 2 * measuring(evaluation.prompts, evaluation.task_count),
    }


def _seconds_per_token(checkpoint: Checkpoint) -> tuple[float, float]:
    """Of reading a token in a forward pass, and of writing one in a small batch."""
    model, length = checkpoint.load(), min(_TIMED_TOKENS, position_limit(checkpoint.config))
    source = [0] if checkpoint.seq2seq else None
    prompts = [Prompt([token], source) for token in range(_TIMED_ANSWERS)]
    # Sampled and with no end token, so that every step is a whole one.
    generator, decoding = (
        LocalGenerator(model, checkpoint.vocabulary, ()),
        Decoding(new_tokens=_TIMED_STEPS, temperature=2),
    )
    reading = _timed(lambda: score_rows(model, [Row([0] * length, 1, source)]))
    writing = _timed(lambda: generator.complete(prompts, decoding, description="Timing"))
    return reading / length, writing / (_TIMED_ANSWERS * _TIMED_STEPS)


def _timed(work: Callable[[], Any]) -> float:
    work()  # the first call maps the weights and chooses the kernels
    began = time.perf_counter()
    work()
    return time.perf_counter() - began

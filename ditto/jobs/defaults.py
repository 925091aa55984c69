"""Every default that the commands add to those of the settings classes.

Defaults come in editions, and a run records its own. It resumes under that edition, and so does any run that is given
its config.yaml. To change a default, name a new edition, and keep the old value for the old ones.
"""

from dataclasses import replace

import torch

from ditto.data.corpus import Corpus, DataConfig
from ditto.errors import DittoError
from ditto.evaluation.config import EvaluationConfig, default_new_tokens
from ditto.jobs.given import Given
from ditto.jobs.run_config import RunConfig, RunOptions
from ditto.models.loading import Checkpoint, LoadOptions, fast_precision
from ditto.models.structure import position_limit
from ditto.neurons.study import NeuronConfig
from ditto.recipe.config import LONG_SETTINGS, SHORT_SETTINGS, DittoConfig
from ditto.recipe.released import as_released
from ditto.storage import Json

FIRST_EDITION, TODAYS_EDITION = "v0.1", "v0.2"

_LENGTHS = ("prefix_tokens", "new_tokens")
_UPDATES = 100
_LEARNING_RATE, _LORA_LEARNING_RATE = 1.5e-4, 1e-3
# An aimed adapter is shut on tasks and on most healthy text, so it needs no task rows and bears a harder push.
_AIMED_RECIPE: Json = {"turn_weight": 4.0, "turn_reach": 4.0, "exit_staleness": 18, "task_share": 0.0}
# A widened one turns better, and can leave more to that than to the exit.
_WIDENED_RECIPE: Json = {**_AIMED_RECIPE, "exit_weight": 2.0}
_WARM_UP = 5
_TUNED_WIDTH, _TUNED_WEIGHT_SIZE = 768, 0.125


def edition_of(*jobs: Json | None) -> str:
    """That of the first recorded job, if there is one. The first release recorded none."""
    edition = next((job.get("defaults", FIRST_EDITION) for job in jobs if job is not None), TODAYS_EDITION)
    if edition not in (FIRST_EDITION, TODAYS_EDITION):
        raise DittoError(f"The run has the defaults of ditto {edition}. Upgrade ditto.")
    return str(edition)


def resolve_loading(given: Json, edition: str = TODAYS_EDITION) -> LoadOptions:
    return LoadOptions(**{"dtype": "float32"} | given if edition == FIRST_EDITION else given)


def resolve(given: Given, model: Checkpoint, has_data: bool, edition: str = TODAYS_EDITION) -> RunConfig:
    """All settings but the learning rate, for which `default_learning_rate` has to load the weights."""
    return RunConfig(
        ditto=resolve_recipe(given, has_data, edition),
        training=_resolve_training(given.sections["training"]),
        data=_resolve_data(given.sections["data"], model),
        evaluation=resolve_evaluation(given.sections["evaluation"], model, edition),
        neurons=NeuronConfig(**given.sections["neurons"]),
        loading=model.options,
        run=RunOptions(**given.sections["run"]),
    )


def calls_for_prose(given: Given, model: Checkpoint, corpus: Corpus | None, edition: str) -> bool:
    """Whether a base model continues prose, with the recipe left to us. It is then stuck nearly everywhere.

    An adapter keeps the default, under which it can be aimed.
    """
    recipe, run = given.sections["ditto"], given.sections["run"]
    is_chosen = given.preset != "default" or recipe.keys() & {"mining", *LONG_SETTINGS, *SHORT_SETTINGS}
    if is_chosen or edition == FIRST_EDITION or recipe.get("mix") == 0 or run.get("lora") or run.get("endpoint"):
        return False
    return not (model.is_chat or model.seq2seq) and (corpus is None or corpus.is_prose)


def resolve_recipe(given: Given, has_data: bool, edition: str = TODAYS_EDITION) -> DittoConfig:
    is_first_edition, changes = edition == FIRST_EDITION, given.sections["ditto"]
    preset = DittoConfig.preset("v0.1" if is_first_edition and given.preset == "default" else given.preset)
    if changes.keys() & {*SHORT_SETTINGS} and "mining" not in changes:
        preset = replace(preset, mining="short")
    run = given.sections["run"]
    if run.get("aim") and given.preset == "default" and replace(preset, **changes).mines_long_answers:
        preset = replace(preset, **_WIDENED_RECIPE if run.get("widen") else _AIMED_RECIPE)
    recipe = replace(preset, **changes)
    # The first edition held the model to itself even under --mix 0, and its runs go on so.
    if not has_data and (recipe.penalises or is_first_edition):
        recipe = replace(preset.without_data(), **changes)
    return as_released(recipe) if is_first_edition else recipe


def resolve_evaluation(given: Json, model: Checkpoint, edition: str = TODAYS_EDITION) -> EvaluationConfig:
    """Default lengths shrink to fit a short model. Lengths that the user chose must fit as they are."""
    limit, paper = position_limit(model.config), EvaluationConfig(new_tokens=EvaluationConfig.paper_tokens)
    asks_for_the_papers = all(given.get(name, getattr(paper, name)) == getattr(paper, name) for name in _LENGTHS)
    if asks_for_the_papers and limit < paper.row_length:
        given = {**given, "prefix_tokens": limit // 3, "new_tokens": limit - limit // 3}
    if edition == FIRST_EDITION:
        new_tokens = given.get("new_tokens", paper.new_tokens)
        defaults = {"new_tokens": new_tokens, "paper_tokens": new_tokens, "stop_at_loop": False, "task_count": 0}
    else:
        prefix_tokens = EvaluationConfig(**given).prefix_tokens
        defaults = {"new_tokens": default_new_tokens(model.is_chat, model.seq2seq, limit, prefix_tokens)}
    config = EvaluationConfig(**defaults | given)
    prefix_tokens = 0 if model.seq2seq else config.prefix_tokens
    model.check_length(prefix_tokens + config.new_tokens, "prefix_tokens plus new_tokens")
    return config


def _resolve_data(given: Json, model: Checkpoint) -> DataConfig:
    config = DataConfig(**given)
    if config.max_length == DataConfig.max_length:
        config = replace(config, max_length=min(config.max_length, position_limit(model.config)))
    model.check_length(config.max_length, "max_length")
    return config


def _resolve_training(given: Json) -> Json:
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
    if lora:
        model.load_for_checking()
        return _LORA_LEARNING_RATE
    width = getattr(model.config.get_text_config(), "hidden_size", _TUNED_WIDTH)
    scale = min(_TUNED_WIDTH / width, 1) * min(model.weight_size() / _TUNED_WEIGHT_SIZE, 1)
    # Rounded, so that another machine resumes with the same number.
    return float(f"{_LEARNING_RATE * scale:.2g}")

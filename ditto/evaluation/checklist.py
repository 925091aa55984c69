"""The checks that every evaluation runs. Tables, the verdict and dashboards follow from this list."""

from typing import Any

from ditto.evaluation.check import Check
from ditto.evaluation.checks import (
    copying,
    first_choice,
    fluency,
    human_likeness,
    length,
    perplexity,
    repetition,
    tasks,
)
from ditto.evaluation.trial import Trial
from ditto.storage import Json

CHECKS: list[Check[Any]] = [
    repetition.CHECK,
    tasks.CHECK,
    first_choice.CHECK,
    length.CHECK,
    copying.CHECK,
    fluency.CHECK,
    perplexity.CHECK,
    human_likeness.CHECK,
]
MEASURES = {name: measure for check in CHECKS for name, measure in check.measures.items()}


def run_checks(trial: Trial, shown_prompts: list[str]) -> Json:
    """Every check's figures, and the texts. "absent" names the measures that this kind of trial cannot give."""
    result: Json = {"intervals": {}, "per_prompt": {}, "absent": []}
    for check in CHECKS:
        if isinstance(trial, check.needs):
            figures = check.run(trial)
            result |= figures | {key: result[key] | figures.get(key, {}) for key in ("intervals", "per_prompt")}
        else:
            result["absent"] += check.measures
    result["samples"] = [
        {"prompt": prompt, "text": text} for prompt, text in zip(shown_prompts, trial.texts, strict=True)
    ]
    result["completions"] = [{"finish": done.finish, "tokens": done.tokens} for done in trial.completions]
    return result

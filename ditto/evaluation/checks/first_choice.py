"""On the answers that were healthy before training, how often the model's first choice is still the same."""

from torch import nn

from ditto.data.examples import Row
from ditto.evaluation.check import Check
from ditto.evaluation.trial import LocalTrial
from ditto.metrics.intervals import flatten, pooled_mean
from ditto.metrics.measure import Measure
from ditto.models.logprobs import score_rows
from ditto.storage import Json


def _run(trial: LocalTrial) -> Json:
    baseline, config = trial.baseline or {}, trial.config
    earlier = zip(trial.prompts, baseline.get("completions", []), baseline.get("loops", []), strict=False)
    rows = [
        Row(prompt.tokens + written["tokens"], len(prompt.tokens), prompt.source)
        for prompt, written, loop in earlier
        if written["tokens"] and not loop and (written["finish"] == "end" or not prompt.expects_end)
    ]
    # A decoding fix changes the choices and not the weights, so the logits would call it harmless.
    if not rows or config.has_fixes:
        return {}
    if config.decoding != "beam" and not (config.sampling_temperature or config.min_new_tokens):
        theirs = [row.tokens[row.start :] for row in rows]
    else:
        with trial.reference() as reference:
            theirs = _first_choices(reference, rows)
    pairs = zip(_first_choices(trial.model, rows), theirs, strict=True)
    same = [[float(ours == other) for ours, other in zip(*pair, strict=True)] for pair in pairs]
    return flatten({"same_choice": pooled_mean(same)})


def _first_choices(model: nn.Module, rows: list[Row]) -> list[list[int]]:
    return [scores.first_choices for scores in score_rows(model, rows, "First choices")]


CHECK = Check({"same_choice": Measure("Same first choice", "unchanged", "lower", 0.05, perfect=1.0)}, _run, LocalTrial)

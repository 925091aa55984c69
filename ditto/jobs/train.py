"""The main job: measure, train, measure again."""

from ditto import ranks
from ditto.evaluation.verdict import verdict
from ditto.jobs.experiment import Experiment
from ditto.report.model_card import write_model_card
from ditto.storage import Json


def train(experiment: Experiment) -> Json:
    """Train a model out of its loops, and report what it cost."""
    config, model = experiment.config, experiment.folder / "model"
    before = experiment.measure("before")
    training = experiment.train(model.name, config.ditto, checks=config.run.checks)
    after = experiment.measure("after", model, before)
    outcome = verdict(before, after)
    outcome["text"] += _selection_note(training)
    content = {
        "verdict": outcome,
        "before": before,
        "after": after,
        "human": experiment.human_rates(),
        "training": training,
    }
    results = experiment.finish(content)
    if ranks.is_main():
        write_model_card(results, model)
    experiment.publish(model.name)
    return results


def _selection_note(training: Json) -> str:
    harms = {entry["step"]: entry["eval_harms"] for entry in training["history"] if "eval_harms" in entry}
    kept = f"update {training['kept_update']} of {training['updates']}"
    if not harms:
        return ""
    if all(harms.values()):
        return f" No checkpoint passed the harm checks on the validation text; the least harmed, {kept}, was kept."
    return f" Kept {kept}, the best that passed the harm checks on the validation text."

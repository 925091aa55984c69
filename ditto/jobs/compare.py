"""Our method beside its rivals, at one budget."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from ditto.jobs.experiment import Experiment, mines_its_own_rows
from ditto.recipe.config import DittoConfig
from ditto.storage import Json

logger = logging.getLogger(__name__)

DECODING_FIXES: dict[str, Json] = {
    "untrained": {},
    "no_repeat_ngram": {"no_repeat_ngram_size": 3},
    "repetition_penalty": {"repetition_penalty": 1.2},
    "dry": {"dry": True},
    "cut_at_loop": {"cut_at_loop": True},
}
TRAINED = ("mle", "ul_token", "ul_token_seq", "scalegrad", "ftpo", "paper", "v0.1", "default")
USUAL_METHODS = (*DECODING_FIXES, *TRAINED)
# Not every model has neurons that can be edited.
METHODS = (*USUAL_METHODS, "neuron_edit")


def compare(experiment: Experiment, methods: Sequence[str] = USUAL_METHODS) -> Json:
    """Each trained method gets the same data, batch and number of updates, and keeps its last checkpoint."""
    untrained, results = experiment.measure("untrained", probe_sentences=0), {}
    for method in methods:
        if method in DECODING_FIXES:
            results[method] = experiment.measure(method, None, untrained, probe_sentences=0, **DECODING_FIXES[method])
        elif record := _train(experiment, method) if method in TRAINED else _edit(experiment, method):
            measures = experiment.measure(method, experiment.folder / method, untrained, probe_sentences=0)
            results[method] = {**measures, "seconds": record["seconds"], "neurons": record.get("neurons")}
    human = experiment.human_rates()
    return experiment.finish({"methods": {**results, **({"human": human} if human else {})}})


def _train(experiment: Experiment, method: str) -> Json | None:
    recipe = recipe_of(method, experiment.config.ditto)
    if experiment.corpus.has_answers or mines_its_own_rows(recipe):
        return experiment.train(method, recipe)
    logger.warning("%s is left out, since it needs answers to train on and the data holds only prompts.", method)
    return None


def _edit(experiment: Experiment, method: str) -> Json | None:
    if (record := experiment.edit_neurons(method))["edited"]:
        return record
    logger.warning("%s is left out, since no looping text was found to pick its neurons by.", method)
    return None


def recipe_of(method: str, ours: DittoConfig) -> DittoConfig:
    if method == "default":
        return ours
    if method == "ftpo":
        return DittoConfig.preset(method, answer_tokens=ours.answer_tokens, answers_per_round=ours.answers_per_round)
    # UL-seq generates in batches as large as v0.1's, which keeps its time comparable.
    preset = replace(DittoConfig.preset(method), mine_every=ours.mine_every)
    return preset if ours.learn_data else preset.without_data()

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
METHODS = (*DECODING_FIXES, "mle", "ul_token", "ul_token_seq", "scalegrad", "ftpo", "paper", "v0.1", "default")


def compare(experiment: Experiment, methods: Sequence[str] = METHODS) -> Json:
    """Each trained method gets the same data, batch and number of updates, and keeps its last checkpoint."""
    untrained, results = experiment.measure("untrained", probe_sentences=0), {}
    for method in methods:
        if method in DECODING_FIXES:
            results[method] = experiment.measure(method, None, untrained, probe_sentences=0, **DECODING_FIXES[method])
            continue
        recipe = _recipe_of(method, experiment.config.ditto)
        if not (experiment.corpus.has_answers or mines_its_own_rows(recipe)):
            logger.warning(
                "%s is left out, since it needs answers to train on and the data holds only prompts.", method
            )
            continue
        seconds = experiment.train(method, recipe)["seconds"]
        measures = experiment.measure(method, experiment.folder / method, untrained, probe_sentences=0)
        results[method] = {**measures, "seconds": seconds}
    human = experiment.human_rates()
    return experiment.finish({"methods": {**results, **({"human": human} if human else {})}})


def _recipe_of(method: str, ours: DittoConfig) -> DittoConfig:
    if method == "default":
        return ours
    if method == "ftpo":
        return DittoConfig.preset(method, answer_tokens=ours.answer_tokens, answers_per_round=ours.answers_per_round)
    # UL-seq generates in batches as large as v0.1's, which keeps its time comparable.
    preset = replace(DittoConfig.preset(method), mine_every=ours.mine_every)
    return preset if ours.learn_data else preset.without_data()

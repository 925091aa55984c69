"""Our method beside its rivals, at one budget."""

from collections.abc import Sequence
from dataclasses import replace

from ditto.jobs.experiment import Experiment
from ditto.recipe.config import DittoConfig
from ditto.storage import Json

DECODING_FIXES: dict[str, Json] = {
    "untrained": {},
    "no_repeat_ngram": {"no_repeat_ngram_size": 3},
    "repetition_penalty": {"repetition_penalty": 1.2},
    "dry": {"dry": True},
}
METHODS = (*DECODING_FIXES, "mle", "ul_token", "ul_token_seq", "scalegrad", "paper", "v0.1", "default")


def compare(experiment: Experiment, methods: Sequence[str] = METHODS) -> Json:
    """Each trained method gets the same data, batch and number of updates, and keeps its last checkpoint."""
    results = {}
    untrained = experiment.measure("untrained", probe_sentences=0)
    for method in methods:
        if method in DECODING_FIXES:
            results[method] = experiment.measure(method, None, untrained, probe_sentences=0, **DECODING_FIXES[method])
            continue
        ours = experiment.config.ditto
        config = ours if method == "default" else DittoConfig.preset(method)
        if method == "v0.1" and not ours.learn_data:
            config = config.without_data()
        # UL-seq generates in batches as large as v0.1's, which keeps its time comparable.
        seconds = experiment.train(method, replace(config, mine_every=ours.mine_every))["seconds"]
        results[method] = {
            **experiment.measure(method, experiment.folder / method, untrained, probe_sentences=0),
            "seconds": seconds,
        }
    human = experiment.human_rates()
    return experiment.finish({"methods": {**results, **({"human": human} if human else {})}})

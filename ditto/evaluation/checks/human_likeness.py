"""MAUVE between the model's texts and the data's, where it is asked for."""

from ditto.evaluation.check import Check
from ditto.evaluation.mauve import mauve
from ditto.evaluation.trial import Trial
from ditto.metrics.measure import Measure
from ditto.storage import Json


def _run(trial: Trial) -> Json:
    if not trial.config.mauve:
        return {}
    # Plain text is compared with its prefix, as in the paper. An answer stands alone.
    prefixes = ["" if prompt.expects_end else trial.vocabulary.decode(prompt.tokens) for prompt in trial.prompts]
    ours, theirs = (
        [prefix + text for prefix, text in zip(prefixes, side, strict=True)]
        for side in (trial.texts, trial.reference_texts)
    )
    return mauve(ours, theirs, featuriser=trial.config.mauve_featuriser, load_options=trial.load_options)


CHECK = Check(
    {
        "mauve": Measure("MAUVE", "quality", "lower", 0.10),
    },
    _run,
)

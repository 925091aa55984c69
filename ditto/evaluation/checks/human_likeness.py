"""MAUVE between the model's texts and the data's, where it is asked for."""

from ditto.errors import DittoError
from ditto.evaluation.check import Check
from ditto.evaluation.mauve import mauve
from ditto.evaluation.trial import LocalTrial
from ditto.metrics.measure import Measure
from ditto.storage import Json


def _run(trial: LocalTrial) -> Json:
    if not trial.config.mauve:
        return {}
    if not any(trial.reference_texts):
        raise DittoError("MAUVE compares with the data's own answers, and these prompts have none. Leave out --mauve.")
    # Plain text is compared with its prefix, as in the paper. An answer stands alone.
    prefixes = ["" if prompt.expects_end else trial.vocabulary.decode(prompt.tokens) for prompt in trial.prompts]
    ours, theirs = (
        [prefix + text for prefix, text in zip(prefixes, side, strict=True)]
        for side in (map(trial.opening, trial.completions), trial.reference_texts)
    )
    return mauve(ours, theirs, featuriser=trial.config.mauve_featuriser, load_options=trial.load_options)


CHECK = Check(
    {
        "mauve": Measure("MAUVE", "quality", "lower", 0.10),
    },
    _run,
    LocalTrial,
)

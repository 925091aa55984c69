"""How much the model repeats itself and, for a summariser, its ROUGE."""

from ditto.evaluation.check import Check
from ditto.evaluation.trial import Trial
from ditto.metrics.scoring import TEXT_MEASURES, score
from ditto.models.structure import is_seq2seq
from ditto.storage import Json


def _run(trial: Trial) -> Json:
    references = trial.reference_texts if is_seq2seq(trial.model) else None
    return score(trial.texts, references, tokens=[completion.tokens for completion in trial.completions])


CHECK = Check(TEXT_MEASURES, _run)

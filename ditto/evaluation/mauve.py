"""MAUVE (Pillutla et al. 2021) through mauve-text, on features that we compute, so that any model can give them."""

import logging
from collections.abc import Sequence
from statistics import fmean, median, pstdev

import numpy as np
import torch

from ditto import ranks
from ditto.data.collator import pad_inputs
from ditto.errors import DittoError, require_extra
from ditto.evaluation.config import EvaluationConfig
from ditto.models.loading import Checkpoint, LoadOptions
from ditto.models.structure import evaluating, pad_id, position_limit
from ditto.text.words import split_words

logger = logging.getLogger(__name__)

_ENOUGH_TEXTS, _ENOUGH_WORDS = 1000, 50
_MOST_TOKENS = 1024
_BATCH_ROWS = 8


def mauve(
    texts: Sequence[str],
    references: Sequence[str],
    *,
    featuriser: str = EvaluationConfig.mauve_featuriser,
    seeds: int = 5,
    load_options: LoadOptions | None = None,
) -> dict[str, float]:
    """`mauve`, the mean over seeds of the clustering, and `mauve_spread`, their standard deviation."""
    require_extra("mauve", "MAUVE")
    count = min(len(texts), len(references))
    if count < 2 or seeds < 1:
        raise DittoError("MAUVE needs at least two texts a side, and one seed.")
    words = median(len(split_words(text)) for text in [*texts, *references])
    if count < _ENOUGH_TEXTS or words < _ENOUGH_WORDS:
        logger.warning(
            "MAUVE on %d texts a side of about %d words runs high and is noisy: compare it only with scores from "
            "samples of that size. It wants %d texts of at least %d words.",
            *(count, words, _ENOUGH_TEXTS, _ENOUGH_WORDS),
        )
    features = text_features([*texts, *references], Checkpoint(featuriser, load_options, must_generate=False))
    return mauve_of_features(features[: len(texts)], features[len(texts) :], seeds)


def mauve_of_features(ours: np.ndarray, theirs: np.ndarray, seeds: int = 5) -> dict[str, float]:
    from mauve import compute_mauve

    scores = [float(compute_mauve(p_features=theirs, q_features=ours, seed=seed).mauve) for seed in range(seeds)]
    return {"mauve": fmean(scores), "mauve_spread": pstdev(scores)}


def text_features(texts: Sequence[str], featuriser: Checkpoint) -> np.ndarray:
    """The last hidden state at each text's last token, in float32."""
    model = featuriser.load_body()
    limit = min(position_limit(model.config), _MOST_TOKENS)

    def features(batch: list[str]) -> list[np.ndarray]:
        rows = featuriser.tokenizer(batch, truncation=True, max_length=limit)["input_ids"]
        rows = [row or [pad_id(model)] for row in rows]
        inputs = {key: value.to(model.device) for key, value in pad_inputs(rows, pad_id(model)).items()}
        with evaluating(model):
            states = model(**inputs).last_hidden_state
        return list(states[torch.arange(len(rows)), [len(row) - 1 for row in rows]].float().cpu().numpy())

    return np.stack(ranks.map_batches(features, texts, _BATCH_ROWS, "MAUVE features"))

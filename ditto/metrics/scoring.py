"""Scoring texts that exist already. Needs no model and no torch."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from ditto.errors import DittoError
from ditto.metrics.intervals import Estimate, flatten, mean, proportion
from ditto.metrics.measure import Measure
from ditto.metrics.repetition import diversity, text_rates
from ditto.storage import Json
from ditto.text.loops import Loop, find_loop

TEXT_MEASURES = {
    "loop_rate": Measure("Loop rate", "repetition", "higher", 0.05),
    "lost_to_loops": Measure("Text lost to loops", "repetition", "higher"),
    "rep_2": Measure("Rep-2", "repetition", "higher"),
    "rep_3": Measure("Rep-3", "repetition", "higher"),
    "rep_4": Measure("Rep-4", "repetition", "higher", 0.05),
    "rep_sen": Measure("Rep-Sen", "repetition", "higher"),
    "diversity": Measure("Diversity", "repetition", "lower"),
    "consecutive_word": Measure("Consecutive words", "repetition", "higher"),
    "consecutive_phrase": Measure("Consecutive phrases", "repetition", "higher"),
    "consecutive_sentence": Measure("Consecutive sentences", "repetition", "higher"),
    "near_repeat": Measure("Near-repeats", "repetition", "higher", 0.05),
    "rouge1": Measure("ROUGE-1", "quality", "lower", 0.02),
    "rouge2": Measure("ROUGE-2", "quality", "lower", 0.02),
    "rougeL": Measure("ROUGE-L", "quality", "lower"),
    "rougeLsum": Measure("ROUGE-Lsum", "quality", "lower", 0.02),
}


def score(
    texts: Sequence[str],
    references: Sequence[str] | None = None,
    *,
    tokens: Sequence[Sequence[Hashable]] | None = None,
) -> Json:
    """Repetition rates, each text's loop and, with references, ROUGE: what `ditto score --json` prints.

    Rep-n counts words, or each text's `tokens` where they are given. `lost_to_loops` is the share of all characters
    that lie in a loop after its first copy.

    >>> round(score(["It is red. " * 20])["rep_sen"], 2)
    0.95
    """
    _check(texts, references)
    summaries = None if references is None else (texts, references)
    return score_with_loops(texts, [find_loop(text) for text in texts], summaries, tokens)


def score_with_loops(
    texts: Sequence[str],
    loops: Sequence[Loop | None],
    summaries: tuple[Sequence[str], Sequence[str]] | None = None,
    tokens: Sequence[Sequence[Hashable]] | None = None,
) -> Json:
    """As `score`, for texts whose loops are known. ROUGE compares the two lists of `summaries`."""
    rates = [text_rates(text, None if tokens is None else tokens[index]) for index, text in enumerate(texts)]
    estimates: dict[str, Estimate | None] = {"loop_rate": proportion([loop is not None for loop in loops])}
    estimates |= {name: mean([rate[name] for rate in rates]) for name in rates[0]}
    if summaries is not None:
        from ditto.metrics.rouge import rouge  # imports nltk, which takes a second

        estimates |= rouge(*summaries)
    return {
        "count": len(texts),
        "lost_to_loops": sum(loop.end - loop.onset for loop in loops if loop) / max(sum(map(len, texts)), 1),
        "diversity": diversity(texts),
        **flatten(estimates),
        "loops": [asdict(loop) if loop else None for loop in loops],
    }


def scalars(result: Json) -> dict[str, float]:
    """The plain numbers of a result, as loggers want them."""
    return {name: value for name, value in result.items() if isinstance(value, int | float)}


def make_compute_metrics(tokenizer: Any, *, rouge: bool = True) -> Callable[[Any], dict[str, float]]:
    """A `compute_metrics` for a trainer with `predict_with_generate=True`: repetition, and ROUGE against the labels."""

    def decode(rows: Any) -> list[str]:
        return [tokenizer.decode(row[row >= 0].tolist(), skip_special_tokens=True) for row in np.asarray(rows)]

    def compute_metrics(prediction: Any) -> dict[str, float]:
        generated = prediction.predictions[0] if isinstance(prediction.predictions, tuple) else prediction.predictions
        if np.ndim(generated) != 2:
            raise DittoError("Repetition is measured on generated tokens, not logits. Set predict_with_generate=True.")
        return scalars(score(decode(generated), decode(prediction.label_ids) if rouge else None))

    return compute_metrics


def _check(texts: Sequence[str], references: Sequence[str] | None) -> None:
    for given in (texts, [] if references is None else references):
        if isinstance(given, str) or not all(isinstance(text, str) for text in given):
            raise DittoError("Texts and references must each be a list of strings.")
    if not len(texts):
        raise DittoError("There are no texts to score.")
    if references is not None and len(references) != len(texts):
        raise DittoError(f"There are {len(texts)} texts and {len(references)} references. Give one for each text.")

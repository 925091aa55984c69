"""Perplexity and next-token accuracy on held-out text."""

from collections.abc import Sequence
from itertools import compress

from torch import nn

from ditto.data.examples import Example, Row
from ditto.evaluation.check import Check
from ditto.evaluation.trial import LocalTrial
from ditto.metrics.intervals import Estimate, flatten, pooled_mean
from ditto.metrics.measure import Measure
from ditto.models.logprobs import first_predicted, score_rows
from ditto.storage import Json


def perplexity(model: nn.Module, examples: Sequence[Example]) -> dict[str, Estimate | None]:
    """Overall, and apart for the tokens that complete an earlier bigram and for those that are new."""
    usable = [example for example in examples if any(example.learned[first_predicted(model) :])]
    rows = [Row(e.tokens, e.learned.index(True, first_predicted(model)), e.source) for e in usable]
    losses: dict[str, list[list[float]]] = {"perplexity": [], "perplexity_repeated": [], "perplexity_new": []}
    hits = []
    for example, row, scores in zip(usable, rows, score_rows(model, rows, "Perplexity"), strict=True):
        learned = example.learned[row.start :]
        tokens = list(compress(zip(scores.logprobs, row.repeats_a_bigram(), strict=True), learned))
        losses["perplexity"].append([-logprob for logprob, _ in tokens])
        losses["perplexity_repeated"].append([-logprob for logprob, repeats in tokens if repeats])
        losses["perplexity_new"].append([-logprob for logprob, repeats in tokens if not repeats])
        hits.append(list(compress(scores.correct, learned)))
    means = {name: pooled_mean(groups) for name, groups in losses.items()}
    return {
        **{name: mean.exponential() if mean else None for name, mean in means.items()},
        "accuracy": pooled_mean(hits),
    }


def _run(trial: LocalTrial) -> Json:
    rows = (trial.whole_rows or trial.examples)[: trial.config.perplexity_rows]
    result = flatten(perplexity(trial.model, rows))
    if trial.whole_rows:
        scored = [list(compress(row.tokens, row.learned))[first_predicted(trial.model) :] for row in rows]
        # As in WikiText's own count, a line break is a word.
        words = sum(len(text.split()) + text.count("\n") for text in map(trial.vocabulary.decode, scored))
        result["perplexity_per_word"] = result["perplexity"] ** (sum(map(len, scored)) / max(words, 1))
    return result


CHECK = Check(
    {
        "perplexity": Measure("Perplexity", "quality", "higher", 0.10, relative=True, digits=1),
        "perplexity_per_word": Measure("Perplexity per word", "quality", "higher", digits=1),
        "perplexity_repeated": Measure(
            "Perplexity, repeated tokens", "quality", "higher", 0.50, relative=True, digits=2
        ),
        "perplexity_new": Measure("Perplexity, new tokens", "quality", "higher", 0.10, relative=True, digits=1),
        "accuracy": Measure("Accuracy", "quality", "lower", 0.03),
    },
    _run,
    LocalTrial,
)

"""Perplexity on real text, and the surprise of generated text."""

from collections.abc import Sequence
from itertools import compress

from torch import nn

from ditto.data.examples import Example, Row
from ditto.metrics.intervals import Estimate, pooled_mean
from ditto.models.logprobs import first_predicted, score_rows
from ditto.text.words import completes_earlier_ngram


def perplexity(model: nn.Module, examples: Sequence[Example]) -> dict[str, Estimate | None]:
    """Overall, and apart for the tokens that complete an earlier bigram and for those that are new."""
    usable = [example for example in examples if any(example.learned[first_predicted(model) :])]
    rows = [Row(e.tokens, e.learned.index(True, first_predicted(model)), e.source) for e in usable]
    losses: dict[str, list[list[float]]] = {"perplexity": [], "perplexity_repeated": [], "perplexity_new": []}
    hits = []
    for example, row, scores in zip(usable, rows, score_rows(model, rows, "Perplexity"), strict=True):
        learned = example.learned[row.start :]
        tokens = list(compress(zip(scores.logprobs, _repeats(row), strict=True), learned))
        losses["perplexity"].append([-logprob for logprob, _ in tokens])
        losses["perplexity_repeated"].append([-logprob for logprob, repeats in tokens if repeats])
        losses["perplexity_new"].append([-logprob for logprob, repeats in tokens if not repeats])
        hits.append(list(compress(scores.correct, learned)))
    means = {name: pooled_mean(groups) for name, groups in losses.items()}
    return {
        **{name: mean.exponential() if mean else None for name, mean in means.items()},
        "accuracy": pooled_mean(hits),
    }


def surprise(judge: nn.Module, rows: Sequence[Row]) -> Estimate | None:
    """The judge's loss, in nats, on the generated tokens that do not complete an earlier bigram.

    Repeats are left out because any model finds a loop unsurprising.
    """
    scores = score_rows(judge, rows, "Fluency")
    return pooled_mean(
        [
            [-logprob for logprob, repeats in zip(score.logprobs, _repeats(row), strict=True) if not repeats]
            for row, score in zip(rows, scores, strict=True)
        ]
    )


def _repeats(row: Row) -> list[bool]:
    source = row.source or []
    return completes_earlier_ngram(source + row.tokens, 2)[len(source) + row.start :]

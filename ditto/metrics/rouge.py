"""ROUGE through rouge-score, with a tokenizer that keeps every script."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import regex
from rouge_score.rouge_scorer import RougeScorer
from rouge_score.tokenizers import DefaultTokenizer

from ditto.metrics.intervals import Estimate, mean
from ditto.text.sentences import split_sentences
from ditto.text.words import UNSPACED

KINDS = ("rouge1", "rouge2", "rougeL", "rougeLsum")
_WORD = regex.compile(rf"[{UNSPACED}]\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]+", regex.V1)
# Tokenised summaries whose lines were joined with nothing between them: "it rained .trains ran late ."
_GLUED_STOP = regex.compile(r" \.(?=\p{L})")


class _AnyScriptTokenizer:
    """rouge-score's own tokens for English words; it would delete all others."""

    def __init__(self) -> None:
        self._stem = lru_cache(maxsize=100_000)(DefaultTokenizer(use_stemmer=True).tokenize)

    def tokenize(self, text: str) -> list[str]:
        words = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
        return [token for word in words for token in (self._stem(word) if word.isascii() else [word])]


def rouge(predictions: Sequence[str], references: Sequence[str]) -> dict[str, Estimate]:
    """Mean F-measures."""
    scorer = RougeScorer(list(KINDS), tokenizer=_AnyScriptTokenizer())
    scores = [
        scorer.score(_sentence_a_line(reference), _sentence_a_line(prediction))
        for prediction, reference in zip(predictions, references, strict=True)
    ]
    return {kind: mean([score[kind].fmeasure for score in scores]) for kind in KINDS}


def _sentence_a_line(text: str) -> str:
    """Lsum needs that. A text that has line breaks was split by its maker, and published scores rest on that split."""
    return text if "\n" in text.strip() else "\n".join(split_sentences(_GLUED_STOP.sub(" . ", text)))

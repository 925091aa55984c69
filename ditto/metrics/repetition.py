"""How much one text, or a set of texts, repeats itself."""

from collections.abc import Hashable, Sequence
from math import prod
from operator import eq

import regex

from ditto.text.sentences import split_sentences
from ditto.text.words import ngrams, repeated_share, split_words

ORDERS = (2, 3, 4)
_LONGEST_PHRASE = 16
_NEAR_REPEAT_WORDS = range(4, 81)


def text_rates(text: str, tokens: Sequence[Hashable] | None = None) -> dict[str, float]:
    """The rates of one text. Rep-n counts `tokens` where they are given, and words otherwise."""
    words, sentences = split_words(text), split_sentences(text)
    return {
        **{f"rep_{n}": repeated_share(words if tokens is None else tokens, n) for n in ORDERS},
        "rep_sen": repeated_share(sentences, 1),
        "consecutive_word": _echoed_share(words, [1]),
        "consecutive_phrase": _echoed_share(words, range(2, _LONGEST_PHRASE + 1)),
        "consecutive_sentence": _echoed_share(sentences, [1]),
        "near_repeat": near_repeat_share(sentences),
    }


def diversity(texts: Sequence[str]) -> float:
    """Π(1 − rep-n) for n = 2, 3, 4, with each text's counts pooled over all texts."""
    distinct, total = dict.fromkeys(ORDERS, 0), dict.fromkeys(ORDERS, 0)
    for words in map(split_words, texts):
        for n in ORDERS:
            distinct[n] += len(set(ngrams(words, n)))
            total[n] += max(len(words) - n + 1, 0)
    return prod((distinct[n] / total[n] for n in ORDERS if total[n]), start=1.0)


def near_repeat_share(sentences: Sequence[str]) -> float:
    """The share of sentences that are an earlier one with one word changed, added or dropped."""
    seen: set[int] = set()
    count = 0
    for sentence in dict.fromkeys(sentences):
        words = tuple(split_words(sentence))
        if len(words) in _NEAR_REPEAT_WORDS:
            forms = {hash(words[:gap] + words[gap + 1 :]) for gap in range(len(words) + 1)}
            count += not seen.isdisjoint(forms)
            seen |= forms
    return count / max(len(sentences), 1)


def _echoed_share(items: Sequence[str], sizes: Sequence[int]) -> float:
    """The share of items inside a block, of one of these sizes, that repeats the block just before it."""
    echoed = bytearray(len(items))
    for size in sizes:
        matches = bytes(size) + bytes(map(eq, items[size:], items))
        for run in regex.finditer(rb"(?<!\x01)\x01{%d,}" % size, matches):
            # One word said many times is word-level repetition, and no phrase.
            if size == 1 or len(set(items[run.start() : run.start() + size])) > 1:
                echoed[run.start() : run.end()] = run[0]
    return sum(echoed) / max(len(items), 1)

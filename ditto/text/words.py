"""Words and n-grams."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

import regex

T = TypeVar("T", bound=Hashable)

# The inside of a character class: scripts that are written without white space between words.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"

_HAS_UNSPACED = regex.compile(f"[{UNSPACED}]")
_WORD = regex.compile(rf"[{UNSPACED}]\p{{M}}*|[^\s{UNSPACED}]+")
_REPEATED_IN_PROSE = 0.15


def split_words(text: str) -> list[str]:
    """The words between white space, and the characters of scripts that are written without it."""
    return _WORD.findall(text) if _HAS_UNSPACED.search(text) else text.split()


def word_ends(text: str) -> list[int]:
    return [match.end() for match in _WORD.finditer(text)]


def ngrams(items: Sequence[T], n: int) -> Iterator[tuple[T, ...]]:
    return zip(*(islice(items, offset, None) for offset in range(n)), strict=False)


def completes_earlier_ngram(items: Sequence[T], n: int) -> list[bool]:
    """For each item, whether the n-gram that ends with it has occurred before."""
    first_seen: dict[tuple[T, ...], int] = {}
    repeats = [first_seen.setdefault(gram, index) != index for index, gram in enumerate(ngrams(items, n))]
    return [False] * (len(items) - len(repeats)) + repeats


def repeated_share(items: Sequence[T], n: int) -> float:
    """Rep-n: 1 − distinct n-grams / all n-grams, or 0 where there is no n-gram."""
    total = len(items) - n + 1
    return 1 - len(set(ngrams(items, n))) / total if total > 0 else 0.0


def repeats_itself(tokens: Sequence[Hashable]) -> bool:
    """As JSON and tables do, and prose does not."""
    return repeated_share(tokens, 3) > _REPEATED_IN_PROSE

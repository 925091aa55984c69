"""Stretches of a sequence that repeat with a fixed period."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ditto.text.words import ngrams

_GRAM = 8


class Run(NamedTuple):
    """Every item of `[start + period, end)` equals the item `period` before it."""

    start: int
    end: int
    period: int


def periodic_runs(items: Sequence[Hashable]) -> Iterator[Run]:
    """Maximal runs in which at least eight items equal the item one period before them.

    The distance back to the same 8-gram proposes a period, and comparing items confirms it. Each stretch is
    compared once per period, which keeps the time linear.
    """
    grams = list(map(hash, ngrams(items, _GRAM)))
    # 64-grams find the units in which every 8-gram occurs twice.
    long_grams = map(hash, zip(*(islice(grams, _GRAM * step, None) for step in range(_GRAM)), strict=False))
    for hashes in (grams, long_grams):
        last_seen: dict[int, int] = {}
        compared_until: dict[int, int] = {}
        for index, gram in enumerate(hashes):
            period = index - last_seen.get(gram, index)
            last_seen[gram] = index
            if period and index >= compared_until.get(period, 0):
                run = _extend(items, index, period)
                compared_until[period] = run.end
                yield run


def _extend(items: Sequence[Hashable], index: int, period: int) -> Run:
    start, end = index - period, index
    while start and items[start - 1] == items[start - 1 + period]:
        start -= 1
    while end < len(items) and items[end] == items[end - period]:
        end += 1
    return Run(start, end, period)

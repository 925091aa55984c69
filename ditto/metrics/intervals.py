"""Means with 95% confidence intervals."""

from collections.abc import Sequence
from math import exp, sqrt
from typing import Any, NamedTuple

import numpy as np

_RESAMPLES = 1000
_Z = 1.96


class Estimate(NamedTuple):
    """A value with the bounds of its 95% interval."""

    value: float
    low: float
    high: float

    def exponential(self) -> "Estimate":
        return Estimate(*(exp(min(bound, 700)) for bound in self))


def proportion(flags: Sequence[bool]) -> Estimate:
    """Wilson's interval, which unlike the bootstrap keeps a width at 0% and at 100%."""
    count, share = len(flags), sum(flags) / len(flags)
    centre = share + _Z**2 / (2 * count)
    spread = _Z * sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    scale = 1 + _Z**2 / count
    return Estimate(share, max((centre - spread) / scale, 0.0), min((centre + spread) / scale, 1.0))


def mean(values: Sequence[float]) -> Estimate:
    return _bootstrap(np.array(values, dtype=float), np.ones(len(values)))


def pooled_mean(groups: Sequence[Sequence[float]]) -> Estimate | None:
    """The mean over all values, or None without any. Whole groups are resampled: one text's tokens go together."""
    filled = [group for group in groups if len(group)]
    if not filled:
        return None
    return _bootstrap(np.array([sum(group) for group in filled]), np.array([len(group) for group in filled]))


def flatten(estimates: dict[str, Estimate | None]) -> dict[str, Any]:
    """Each value under its name, and the bounds under "intervals". What could not be measured is left out."""
    known = {name: estimate for name, estimate in estimates.items() if estimate}
    return {
        **{name: estimate.value for name, estimate in known.items()},
        "intervals": {name: [estimate.low, estimate.high] for name, estimate in known.items()},
    }


def _bootstrap(sums: np.ndarray, counts: np.ndarray) -> Estimate:
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(sums), size=len(sums)) for _ in range(_RESAMPLES))
    low, high = np.percentile([sums[draw].sum() / counts[draw].sum() for draw in draws], [2.5, 97.5])
    return Estimate(float(sums.sum() / counts.sum()), float(low), float(high))


def chance_of_so_large_a_rise(before: Sequence[float], after: Sequence[float]) -> float:
    """A one-sided paired permutation test: how often the mean would rise as much if each pair's order were random."""
    changes = np.array(after, dtype=float) - np.array(before, dtype=float)
    signs = np.random.default_rng(0).choice([-1, 1], size=(4 * _RESAMPLES, len(changes)))
    return float(np.mean(signs @ changes >= changes.sum() - 1e-9))

"""Running means for the log."""

from collections import defaultdict

from torch import Tensor

from ditto import ranks


class RunningMeans:
    """Sums stay on the device until they are read, so that counting never waits for it."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[Tensor | float, Tensor | float]] = defaultdict(lambda: (0.0, 0.0))

    def add(self, name: str, values: Tensor, count: Tensor | float | None = None) -> None:
        """Add the sum of `values`, of any shape, and their number or else `count`."""
        total, seen = self._sums[name]
        self._sums[name] = (total + values.detach().sum(), seen + (values.numel() if count is None else count))

    def drain(self) -> dict[str, float]:
        """The means over all ranks since the last call. Every rank must call it."""
        shares = ranks.gather({name: (float(total), float(seen)) for name, (total, seen) in self._sums.items()})
        self._sums.clear()
        means = {}
        for name in sorted({name for share in shares for name in share}):
            totals, counts = zip(*(share[name] for share in shares if name in share), strict=True)
            if sum(counts):
                means[name] = sum(totals) / sum(counts)
        return means

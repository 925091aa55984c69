"""The name and the tolerance of a figure."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ditto.storage import Json


@dataclass(frozen=True)
class Measure:
    """How one figure is shown, and how much worse it may get before the verdict calls that harm.

    Attributes:
        section: its group on a dashboard.
        worse: the direction in which it gets worse.
        tolerance: None for a figure that is shown but never called harm.
        relative: the tolerance is a share of the figure before training.
        perfect: what stands in for the figure before training, where that model has none.
        excused: given the results before and after, whether a worse figure is no harm after all.
    """

    label: str
    section: str
    worse: Literal["higher", "lower"]
    tolerance: float | None = None
    relative: bool = False
    digits: int = 3
    perfect: float | None = None
    excused: Callable[[Json, Json], bool] = lambda before, after: False

    def text(self, value: float | None) -> str:
        return "" if value is None else f"{value:.{self.digits}f}"

    def is_harmed(self, before: float, after: float) -> bool:
        if self.tolerance is None:
            return False
        worse_by = after - before if self.worse == "higher" else before - after
        return worse_by > self.tolerance * (before if self.relative else 1) + 1e-9

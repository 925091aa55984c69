"""What a check is: a function that measures one trial of a model, and the measures that it reports."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ditto.evaluation.trial import Trial
from ditto.metrics.measure import Measure
from ditto.storage import Json


@dataclass(frozen=True)
class Check:
    """`run` returns figures under the names of `measures`, and may give their bounds under "intervals"."""

    measures: Mapping[str, Measure]
    run: Callable[[Trial], Json]

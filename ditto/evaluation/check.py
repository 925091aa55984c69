"""What a check is: a function that measures one trial of a model, and the measures that it reports."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from ditto.evaluation.trial import Trial
from ditto.metrics.measure import Measure
from ditto.storage import Json

T = TypeVar("T", bound=Trial)


@dataclass(frozen=True)
class Check(Generic[T]):
    """`run` returns figures under the names of `measures`. It is skipped for a trial that is not what it `needs`.

    It may give their bounds under "intervals", and under "per_prompt" a value for each prompt, which lets the verdict
    tell a change from chance.
    """

    measures: Mapping[str, Measure]
    run: Callable[[T], Json]
    needs: type[T]

"""A table of text, for the terminal, the HTML page and the model card alike. Needs no torch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ditto.metrics.measure import Measure
from ditto.storage import Json


@dataclass(frozen=True)
class Table:
    """Cells that are text already."""

    title: str
    header: list[str]
    rows: list[list[str]]
    flagged: set[str] = field(default_factory=set)  # the first cells of rows to draw attention to

    def markdown(self) -> str:
        rule = ["---", *["---:"] * (len(self.header) - 1)]
        return "".join(f"| {' | '.join(cells)} |\n" for cells in (self.header, rule, *self.rows))


def measures_table(
    title: str, measures: Mapping[str, Measure], columns: Mapping[str, Json | None], harms: Iterable[str] = ()
) -> Table:
    """A row per measure and a column per result, with 95% intervals in brackets."""
    results = {name: result for name, result in columns.items() if result}
    rows = [
        [measure.label, *(with_interval(result, name, measure) for result in results.values())]
        for name, measure in measures.items()
        if any(result.get(name) is not None for result in results.values())
    ]
    return Table(title, ["Measure", *results], rows, {measures[name].label for name in harms})


def with_interval(result: Json, name: str, measure: Measure) -> str:
    figure = measure.text(result.get(name))
    if (spread := result.get(f"{name}_spread")) is not None:
        return f"{figure} [±{measure.text(spread)}]"
    bounds = result.get("intervals", {}).get(name)
    return f"{figure} [{measure.text(bounds[0])}, {measure.text(bounds[1])}]" if bounds else figure

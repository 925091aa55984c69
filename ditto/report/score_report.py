"""The result of `ditto score`, for the terminal and as one self-contained HTML page. Needs no torch."""

from pathlib import Path

from ditto.io.files import printable
from ditto.metrics.scoring import TEXT_MEASURES
from ditto.report.table import Table, measures_table
from ditto.storage import Json, write_atomically

_ROWS_IN_TERMINAL, _RECORDS_ON_PAGE = 20, 500
_CELL_CHARACTERS = 70


def headline(result: Json) -> str:
    looping, lost = len(result["looping"]), result["lost_to_loops"]
    return f"{looping} of {result['count']} texts loop, and {lost:.1%} of all text is lost to loops."


def terminal_parts(result: Json) -> list[Table | str]:
    parts: list[Table | str] = [f"Read {result['read']}.", _measures(result)]
    if looping := result["looping"]:
        rows = [
            [_cell(_name(record, result["source"])), _cell(record["prompt"] or ""), *_loop_cells(record)]
            for record in looping[:_ROWS_IN_TERMINAL]
        ]
        header = ["Record", "Prompt", "Starts at", "Copies", "Unit"]
        parts.append(Table(f"Loops ({len(rows)} of {len(looping)})", header, rows))
        if len(rows) < len(looping):
            parts.append("--json and --out DIR list them all.")
    return [*parts, headline(result)]


def write_score_page(result: Json, path: Path) -> None:
    from jinja2 import Environment, PackageLoader, StrictUndefined  # slow to import, and only --out needs it

    environment = Environment(
        loader=PackageLoader("ditto", "report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    records = [(_name(record, result["source"]), record) for record in result["looping"][:_RECORDS_ON_PAGE]]
    page = environment.get_template("score.html.jinja").render(
        result=result, headline=headline(result), measures=_measures(result), records=records
    )
    write_atomically(path, page)


def _measures(result: Json) -> Table:
    return measures_table(f"{result['count']} texts", TEXT_MEASURES, {"Value": result})


def _name(record: Json, source: str) -> str:
    """Such as "r7 (line 3, choice 1)". Ids need not be unique, so the place is always given."""
    place: str = record["where"].removeprefix(str(Path(source).expanduser())).lstrip(",/\\ ")
    place += f", choice {record['choice']}" if record["choice"] else ""
    return f"{record['id']} ({place})" if record["id"] else place


def _loop_cells(record: Json) -> list[str]:
    return [str(record["start"]), str(record["copies"]), _cell(record["unit"])]


def _cell(text: str) -> str:
    cut = text[:_CELL_CHARACTERS] + "…" * (len(text) > _CELL_CHARACTERS)
    return printable(cut.replace("\n", "↵").replace("\t", " "))

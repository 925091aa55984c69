"""Printing results. Generated text is never read as markup or as control codes."""

import shutil
import sys
from collections.abc import Mapping

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from ditto.io.files import printable
from ditto.report.table import Table
from ditto.storage import Json

_SHOWN_SAMPLES = 3
_SHOWN_CHARACTERS = 420


def show(*parts: Table | str) -> None:
    console = Console(width=shutil.get_terminal_size().columns if sys.stdout.isatty() else 200, highlight=False)
    for part in parts:
        if isinstance(part, str):
            console.print(_text(part), soft_wrap=True)
            continue
        table = rich.table.Table(title=_text(part.title), box=rich.box.SIMPLE_HEAD, title_justify="left")
        for index, name in enumerate(part.header):
            table.add_column(_text(name), overflow="fold", no_wrap=index == 0 and name != "Prompt")
        for row in part.rows:
            table.add_row(*map(_text, row), style="bold red" if row[0] in part.flagged else None)
        console.print(table)


def samples_table(columns: Mapping[str, Json]) -> Table:
    """The first few continuations of each result, side by side."""
    sides = zip(*(result["samples"][:_SHOWN_SAMPLES] for result in columns.values()), strict=True)
    rows = [[visible("…" + side[0]["prompt"][-100:]), *(visible(sample["text"]) for sample in side)] for side in sides]
    return Table("Samples", ["Prompt", *columns], rows)


def visible(text: str) -> str:
    cut = text[:_SHOWN_CHARACTERS] + "…" * (len(text) > _SHOWN_CHARACTERS)
    return printable(cut.replace("\n", "↵").replace("\t", " "))


def _text(content: str) -> Text:
    return Text("\n".join(map(printable, content.split("\n"))))

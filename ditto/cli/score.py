"""ditto score FILE [--references FILE]"""

import argparse
import logging
from dataclasses import replace

from ditto.cli.flags import add_flags, settings
from ditto.errors import DittoError
from ditto.io.reading import Document, ReadOptions, Source
from ditto.metrics.scoring import TEXT_MEASURES, score
from ditto.report import terminal
from ditto.report.table import Table, measures_table
from ditto.storage import Json

logger = logging.getLogger(__name__)

_SHOWN_LOOPS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="A file, a folder or a hub data set of texts.")
    parser.add_argument(
        "--references", metavar="FILE", help="A reference for each text, for ROUGE. May be the same file."
    )
    parser.add_argument("--reference-column", metavar="X", help="The column that holds the references.")
    add_flags(parser, ReadOptions, "reading", only=("column", "encoding", "layout", "subset"))


def run(arguments: argparse.Namespace) -> Json:
    options = settings(arguments, ReadOptions)
    source = Source(arguments.file, options)
    if not (arguments.references or arguments.reference_column):
        return score([document.text for document in source.documents()])
    name = arguments.references or arguments.file
    column = arguments.reference_column or (None if name == arguments.file else options.column)
    references = Source(name, replace(options, column=column), "references")
    return score(*_paired(list(source.slots()), list(references.slots())))


def show(result: Json, arguments: argparse.Namespace) -> None:
    terminal.show(measures_table(f"{result['count']} texts", TEXT_MEASURES, {"Value": result}))
    loops = [(number, loop) for number, loop in enumerate(result["loops"], start=1) if loop]
    rows = [
        [str(n), str(loop["start"]), str(loop["copies"]), terminal.visible(loop["unit"])]
        for n, loop in loops[:_SHOWN_LOOPS]
    ]
    if rows:
        terminal.show(Table(f"Loops ({len(rows)} of {len(loops)})", ["Text", "Starts at", "Copies", "Unit"], rows))


def _paired(texts: list[Document | None], references: list[Document | None]) -> tuple[list[str], list[str]]:
    """Records pair by position, so that a missing text cannot shift the ones after it."""
    if len(texts) != len(references):
        raise DittoError(f"There are {len(texts)} texts and {len(references)} references. Give one for each text.")
    pairs = [
        (text.text, reference.text) for text, reference in zip(texts, references, strict=True) if text and reference
    ]
    if len(pairs) < len(texts):
        logger.warning("Left out %d pairs in which the text or the reference is missing.", len(texts) - len(pairs))
    return [text for text, _ in pairs], [reference for _, reference in pairs]

"""ditto score FILE [--references FILE] [--out DIR]"""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

from ditto import storage
from ditto.cli.flags import add_flags, settings
from ditto.errors import DittoError
from ditto.io.files import printable
from ditto.io.reading import Document, ReadOptions, Source
from ditto.metrics.records import score_records
from ditto.report import terminal
from ditto.report.score_report import terminal_parts, write_score_page
from ditto.storage import Json

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="A file, a folder or a hub data set of texts, or a server's log.")
    parser.add_argument(
        "--references", metavar="FILE", help="A reference for each text, for ROUGE. May be the same file."
    )
    parser.add_argument("--reference-column", metavar="X", help="The column that holds the references.")
    parser.add_argument("--out", metavar="DIR", type=Path, help="A folder for results.json and report.html.")
    add_flags(parser, ReadOptions, "reading")


def run(arguments: argparse.Namespace) -> Json:
    try:
        if arguments.out:
            _check_folder(arguments.out)
        result = _score(arguments)
    except DittoError as error:  # it may name a file of the folder
        raise DittoError(printable(error)) from error
    if arguments.out:
        storage.save(arguments.out / "results.json", result)
        write_score_page(result, arguments.out / "report.html")
    return result


def show(result: Json, arguments: argparse.Namespace) -> None:
    terminal.show(*terminal_parts(result))
    if arguments.out:
        terminal.show(printable(f"The report is {arguments.out / 'report.html'}."))


def _score(arguments: argparse.Namespace) -> Json:
    options = settings(arguments, ReadOptions)
    source = Source(arguments.file, options)
    slots = list(source.slots())
    if not any(slots):
        raise _nothing_to_score(source)
    documents, references = list(filter(None, slots)), None
    if arguments.references or arguments.reference_column:
        name = arguments.references or arguments.file
        column = arguments.reference_column or (None if name == arguments.file else options.column)
        wanted = Source(name, replace(options, column=column, prompt_column=None), "references")
        documents, references = _paired(slots, list(wanted.slots()))
        source.fields |= {path: "reference" for path, use in wanted.fields.items() if use in ("text", "answer")}
    if missing := len(slots) - len(documents):
        what = "records whose text" if references is None else "pairs in which the text or the reference"
        logger.warning("%s: left out %d %s is missing.", printable(source.name), missing, what)
    reading = {"kind": "score", "source": source.name, "read": source.describe_fields(), "missing": missing}
    return {**reading, **score_records(documents, references)}


def _nothing_to_score(source: Source) -> DittoError:
    prompts = [path for path, use in source.fields.items() if use in ("prompt", "conversation")]
    if not prompts:
        return DittoError("There are no texts to score.")
    return DittoError(
        f"{source.name} holds prompts (in {prompts[0]}) and no answers to score. `ditto evaluate MODEL --data FILE` "
        "has a model answer them, and --column names a field to score as it is."
    )


def _check_folder(folder: Path) -> None:
    """The results of a training run or an evaluation must not be overwritten."""
    results = folder / "results.json"
    if folder.exists() and not folder.is_dir():
        raise DittoError(f"{folder} is a file. Give --out a folder.")
    if (folder / "config.yaml").exists() or (results.exists() and storage.load(results).get("kind") != "score"):
        raise DittoError(f"{folder} holds the results of another command. Give --out another folder.")


def _paired(texts: list[Document | None], references: list[Document | None]) -> tuple[list[Document], list[Document]]:
    """Records pair by position, so that a missing text cannot shift the ones after it."""
    if len(texts) != len(references):
        raise DittoError(f"There are {len(texts)} texts and {len(references)} references. Give one for each text.")
    pairs = [(text, reference) for text, reference in zip(texts, references, strict=True) if text and reference]
    if not pairs:
        raise DittoError("There are no texts to score: each record lacks its text or its reference.")
    return [text for text, _ in pairs], [reference for _, reference in pairs]

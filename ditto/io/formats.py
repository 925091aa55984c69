"""Each file format, parsed into records. `ditto.io.reading` says what the records mean."""

import csv
import json
import logging
from collections.abc import Collection, Iterator
from itertools import chain, groupby, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from ditto.errors import DittoError
from ditto.io.files import MAX_RECORD_CHARACTERS, open_bytes, read_lines
from ditto.text.sentences import sentence_ends

logger = logging.getLogger(__name__)

MAX_JSON_FILE_CHARACTERS = 1_000_000_000
_HEADER_SEARCH_LINES = 30
_LAYOUT_SAMPLE_LINES = 2000
_WRAP_WIDTHS = range(40, 125)


class Record(NamedTuple):
    where: str
    value: Any


def text_records(path: Path, encoding: str | None, layout: str) -> Iterator[Record]:
    """Plain text as lines, as paragraphs between blank lines, as unwrapped paragraphs or as one whole."""
    stream = (line.removesuffix("\n") for line in read_lines(path, encoding))
    head = list(islice(stream, _LAYOUT_SAMPLE_LINES))
    lines = chain(head, stream)
    if layout == "auto":
        layout = _guess_layout(path, head)
    if layout == "whole":
        yield Record(str(path), "\n".join(lines))
        return
    for has_text, group in groupby(enumerate(lines, start=1), key=lambda pair: bool(pair[1].strip())):
        if not has_text:
            continue
        if layout == "lines":
            yield from (Record(f"{path}, line {number}", line) for number, line in group)
            continue
        numbers, block = zip(*group, strict=True)
        text = " ".join(map(str.strip, block)) if layout == "wrapped" else "\n".join(block)
        yield Record(f"{path}, line {numbers[0]}", text)


def _guess_layout(path: Path, lines: list[str]) -> str:
    """Hard-wrapped text has blank lines, and between them lines of one width that stop in mid-sentence."""
    lines = "\n".join(map(str.rstrip, lines)).strip("\n").split("\n")
    inner = [line for line, following in pairwise(lines) if line and following]
    if len(inner) < 2 or "" not in lines:
        return "lines"
    width = sorted(map(len, inner))[len(inner) * 9 // 10]
    wrapped = [line for line in inner if len(line) >= 0.75 * width and len(line) not in sentence_ends(line[:200])]
    if width not in _WRAP_WIDTHS or len(wrapped) < 0.6 * len(inner):
        return "lines"
    logger.warning("%s looks hard-wrapped, so each paragraph is one text. --layout lines reads one a line.", path)
    return "wrapped"


def jsonl_records(path: Path, encoding: str | None) -> Iterator[Record]:
    """JSON Lines, or one JSON list under that name."""
    first = next((line.lstrip() for line in read_lines(path, encoding) if line.strip()), "")
    return json_records(path, encoding) if first.startswith("[") else _json_lines(path, encoding)


def _json_lines(path: Path, encoding: str | None) -> Iterator[Record]:
    for number, line in enumerate(read_lines(path, encoding), start=1):
        if line.strip():
            yield Record(f"{path}, line {number}", _parse_json(line.rstrip(), path, number))


def json_records(path: Path, encoding: str | None) -> Iterator[Record]:
    """A list, an object around one list, an object of columns, a single record, or JSON Lines under this name."""
    if path.stat().st_size > MAX_JSON_FILE_CHARACTERS:
        raise DittoError(f"{path} is over the limit of 1 GB for one JSON document. Save it as JSON Lines.")
    text = "".join(read_lines(path, encoding, MAX_JSON_FILE_CHARACTERS))
    try:
        content = _parse_json(text, path, 1)
    except DittoError as error:
        if getattr(error.__cause__, "msg", None) != "Extra data":
            raise
        yield from _json_lines(path, encoding)
        return
    if isinstance(content, dict) and "messages" not in content:
        lists = {key: value for key, value in content.items() if isinstance(value, list)}
        holds_text = any(key.lower() == "text" and isinstance(value, str) for key, value in content.items())
        if len(lists) == 1 and not holds_text:
            (content,) = lists.values()
        elif len(lists) > 1 and not holds_text:
            if len(set(map(len, lists.values()))) > 1:
                raise DittoError(f"{path} holds lists of unequal length ({', '.join(lists)}). Save each on its own.")
            content = [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    for number, value in enumerate(content if isinstance(content, list) else [content], start=1):
        yield Record(f"{path}, item {number}", value)


def _parse_json(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise DittoError(f"{path}, line {line}: not valid JSON ({error.msg}). Mend or remove it.") from error
    except (RecursionError, ValueError) as error:
        raise DittoError(f"{path}, line {first_line}: nested too deeply, or a number is too long.") from error


def csv_records(path: Path, encoding: str | None, known_columns: Collection[str]) -> Iterator[Record]:
    """The header is the first line that names a known column; that line also shows the delimiter."""
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    lines = read_lines(path, encoding)
    head = list(islice(lines, _HEADER_SEARCH_LINES))
    skipped, delimiter = _find_header(path, head, known_columns)
    is_spaced = f"{delimiter} " in head[skipped]
    reader = csv.reader(chain(head[skipped:], lines), delimiter=delimiter, strict=True, skipinitialspace=is_spaced)
    where = f"{path}, line {skipped + 1}"
    try:
        header = next(reader)
        names = [name.strip().lower() for name in header]
        if twice := [name for name in known_columns if names.count(name) > 1]:
            raise DittoError(f"{where}: two columns are called {twice[0]!r}. Rename one.")
        while True:
            where = f"{path}, line {skipped + reader.line_num + 1}"
            cells = next(reader, None)
            if cells is None:
                return
            if cells == header or not any(map(str.strip, cells)):
                continue
            if any(cells[len(header) :]):
                raise DittoError(f"{where}: {len(cells)} cells under {len(header)} columns. Put each text in quotes.")
            yield Record(where, {name: cell or None for name, cell in zip(header, cells, strict=False)})
    except csv.Error as error:
        raise DittoError(f"{where}: not valid CSV ({error}). Check its quotation marks.") from error


def _find_header(path: Path, lines: list[str], known_columns: Collection[str]) -> tuple[int, str]:
    delimiters = "\t,;|" if ".tsv" in path.name.lower() else ",;\t|"
    for index, line in enumerate(lines):
        splits = {
            delimiter: next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            for delimiter in delimiters
        }
        fits = [mark for mark, cells in splits.items() if any(cell.strip().lower() in known_columns for cell in cells)]
        if fits:
            if any(map(str.strip, lines[:index])):
                logger.warning("%s: the header is on line %d; the lines above it are not data.", path, index + 1)
            return index, max(fits, key=lambda delimiter: len(splits[delimiter]))
    first = next((line.strip()[:200] for line in lines if line.strip()), "")
    raise DittoError(f"{path}: no text column found in a header. It begins {first!r}. Name the column with --column.")


def parquet_records(path: Path) -> Iterator[Record]:
    import pyarrow  # slow to import, and most sources do not need it
    import pyarrow.parquet

    try:
        with open_bytes(path) as file:
            batches = pyarrow.parquet.ParquetFile(file).iter_batches(batch_size=256)
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), start=1):
                yield Record(f"{path}, row {number}", row)
    except pyarrow.ArrowException as error:
        raise DittoError(f"{path} is not a readable Parquet file: {error}") from error

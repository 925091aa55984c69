"""Each file format, parsed into records. `ditto.io.interpreter` says what the records mean."""

import csv
import json
import logging
import re
from collections.abc import Callable, Collection, Iterator
from itertools import chain, groupby, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from ditto.errors import DittoError
from ditto.io.files import MAX_RECORD_CHARACTERS, open_bytes, printable, read_lines
from ditto.text.sentences import sentence_ends

logger = logging.getLogger(__name__)

MAX_JSON_FILE_CHARACTERS = 1_000_000_000
_HEADER_SEARCH_LINES = 30
_LAYOUT_SAMPLE_LINES = 2000
_WRAP_WIDTHS = range(40, 125)
_JSON_SAMPLE_LINES = 20
_EVENT_PREFIX = "data:"  # of server-sent events
_JSON_OBJECT_LINE = re.compile(r'(data: ?|\[)?\{\s*".*[}\]]')
_JSON_OPENING = re.compile(r'(\[\s*)?\{\s*"[^"\n]*"\s*:')
_NOT_SPACE = re.compile(r"\S")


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
    logger.warning(
        "%s looks hard-wrapped, so each paragraph is one text. --layout lines reads one a line.", printable(path)
    )
    return "wrapped"


def holds_json(path: Path, encoding: str | None) -> bool:
    """Whether a file that is named like plain text holds JSON records, one a line or indented."""
    lines = list(islice(filter(None, map(str.strip, read_lines(path, encoding))), _JSON_SAMPLE_LINES))
    if lines and lines[0] in ("{", "[", "[{"):
        return bool(_JSON_OPENING.match("".join(lines)))
    objects = [bool(_JSON_OBJECT_LINE.fullmatch(line)) for line in lines]
    return any(objects[:1]) and 2 * sum(objects) >= len(lines)


def jsonl_records(path: Path, encoding: str | None, is_record: Callable[[Any], bool]) -> Iterator[Record]:
    """JSON Lines, or else a list or indented JSON under that name."""
    first = next((line.strip() for line in read_lines(path, encoding) if line.strip()), "")
    if first.startswith("[") or first == "{":
        yield from json_records(path, encoding, is_record)
        return
    for number, line in enumerate(read_lines(path, encoding), start=1):
        content = line.removeprefix(_EVENT_PREFIX).strip()
        if content not in ("", "[DONE]"):
            value, end = _parse_json(content, 0, path, number)
            if end < len(content):
                raise DittoError(f"{path}, line {number}: not valid JSON (Extra data). Mend or remove it.")
            yield Record(f"{path}, line {number}", value)


def json_records(path: Path, encoding: str | None, is_record: Callable[[Any], bool]) -> Iterator[Record]:
    """A list, an object around one list, an object of columns, or records one after another."""
    if path.stat().st_size > MAX_JSON_FILE_CHARACTERS:
        raise DittoError(f"{path} is over the limit of 1 GB for one JSON document. Save it as JSON Lines.")
    values = _json_values("".join(read_lines(path, encoding, MAX_JSON_FILE_CHARACTERS)), path)
    head = list(islice(values, 2))
    if len(head) != 1:
        yield from chain(head, values)
        return
    content = head[0].value
    try:
        items = [content] if is_record(content) else _unwrapped(content)
    except DittoError as error:
        raise DittoError(printable(f"{path}: {error}")) from None
    for number, value in enumerate(items, start=1):
        yield Record(f"{path}, item {number}", value)


def _json_values(text: str, path: Path) -> Iterator[Record]:
    line, counted, end = 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", counted, found.start())
        counted = found.start()
        value, end = _parse_json(text, counted, path, 1)
        yield Record(f"{path}, line {line}", value)


def _unwrapped(content: list[Any] | dict[str, Any]) -> list[Any]:
    if isinstance(content, list):
        return content
    lists = {key: value for key, value in content.items() if isinstance(value, list)}
    if len(lists) == 1 and "prompts" not in lists:
        return next(iter(lists.values()))
    if len(set(map(len, lists.values()))) > 1:
        raise DittoError(f"holds lists of unequal length ({', '.join(lists)}). Save each on its own.")
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)] if lists else [content]


def _parse_json(text: str, start: int, path: Path, first_line: int) -> tuple[Any, int]:
    """The value at `start`, and where it ends."""
    try:
        return json.JSONDecoder().raw_decode(text, start)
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
    headers = [
        (*header, delimiter) for delimiter in delimiters if (header := _header_with(delimiter, lines, known_columns))
    ]
    if headers:
        index, _, delimiter = min(headers, key=lambda header: (header[0], -header[1]))
        if any(map(str.strip, lines[:index])):
            message = "%s: the header is on line %d; the lines above it are not data."
            logger.warning(message, printable(path), index + 1)
        return index, delimiter
    first = next((line.strip()[:200] for line in lines if line.strip()), "")
    raise DittoError(f"{path}: no text column found in a header. It begins {first!r}. Name the column with --column.")


def _header_with(delimiter: str, lines: list[str], known_columns: Collection[str]) -> tuple[int, int] | None:
    """The index and the width of the first row that names a known column, unless it stands inside a table."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    index = widest_above = 0
    for cells in reader:
        width = sum(bool(cell.strip()) for cell in cells)
        # A title is narrower than the header, or is set off by an empty row.
        if widest_above < width and any(cell.strip().lower() in known_columns for cell in cells):
            return index, len(cells)
        is_comment = bool(cells) and cells[0].startswith("#")
        index, widest_above = reader.line_num, max(widest_above, width) if width and not is_comment else 0
    return None


def arrow_records(path: Path) -> Iterator[Record]:
    """The rows of a file that `datasets` saved."""
    import pyarrow  # slow to import, and most sources do not need it

    try:
        with open_bytes(path) as file:
            rows = (row for batch in pyarrow.ipc.open_stream(file) for row in batch.to_pylist())
            for number, row in enumerate(rows, start=1):
                yield Record(f"{path}, row {number}", row)
    except pyarrow.ArrowException as error:
        raise DittoError(f"{path} is not a readable Arrow stream: {error}") from error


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

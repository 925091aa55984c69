"""Opening a source's files: finding them, decompressing and decoding."""

import bz2
import gzip
import io
import json
import logging
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import regex

from ditto.errors import DittoError

logger = logging.getLogger(__name__)

MAX_RECORD_CHARACTERS = 64_000_000


def _open_zstandard(path: Path, mode: str) -> Any:
    import pyarrow  # slow to import, and most sources do not need it

    return pyarrow.CompressedInputStream(path.open(mode), "zstd")


_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    **dict.fromkeys([".zst", ".zstd"], _open_zstandard),
}
_FORMATS = {
    **dict.fromkeys([".txt", ".text", ".raw", ".tokens", ".md"], "text"),
    **dict.fromkeys([".jsonl", ".ndjson", ".jl", ".jsonlines"], "jsonl"),
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    ".json": "json",
    ".arrow": "arrow",
}
_NOT_DATA = {"readme", "license", "licence", "changelog", "dataset_info", "dataset_infos", "dataset_dict"}


def format_of(path: Path) -> str | None:
    """The format that the extension names, beneath any compression."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with ExitStack() as stack:
            return format_of(Path(_open_zipped(path, stack).name))
    return format_of(path.with_suffix("")) if suffix in _DECOMPRESSORS else _FORMATS.get(suffix)


def data_files(path: Path) -> list[Path]:
    """The file itself, or the data files anywhere in a folder, in a fixed order."""
    if not path.is_dir():
        return [path]
    visible = [
        file
        for file in sorted(path.rglob("*"))
        if file.is_file() and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    files = [file for file in visible if format_of(file) and not _is_bookkeeping(file)]
    # Beside records, Markdown is their documentation.
    if any(format_of(file) != "text" for file in files):
        files = [file for file in files if file.suffix.lower() != ".md"]
    for file in sorted(set(visible) - set(files)):
        logger.warning("Passing over %s, which is not a data file.", printable(file))
    if not files:
        raise DittoError(f"{path} holds no data files. These extensions are read: {', '.join(_FORMATS)}.")
    return files


def _is_bookkeeping(file: Path) -> bool:
    """Notes on the data, and what `save_to_disk` keeps beside the rows."""
    is_state = file.name == "state.json" or file.match("cache-*.arrow")
    return file.stem.lower() in _NOT_DATA or (is_state and file.with_name("dataset_info.json").exists())


def printable(name: object) -> str:
    """A name or a message with no control codes, which a terminal would obey."""
    return regex.sub(r"[\p{Cc}\p{Cs}\p{Bidi_Control}]", "\ufffd", str(name))


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    suffix = path.suffix.lower()
    try:
        with ExitStack() as stack:
            if suffix == ".zip":
                yield _open_zipped(path, stack)
            else:
                yield stack.enter_context(_DECOMPRESSORS.get(suffix, open)(path, "rb"))
    except (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
        raise DittoError(f"Cannot read {path}: {error}") from error


def read_lines(path: Path, encoding: str | None, limit: int = MAX_RECORD_CHARACTERS) -> Iterator[str]:
    """The file's lines, each ending in "\\n" however it was saved. UTF-8 unless a mark or `encoding` says otherwise."""
    with open_bytes(path) as raw:
        buffered = io.BufferedReader(raw)  # type: ignore[type-var]
        encoding = encoding or json.detect_encoding(buffered.peek(4)[:4])
        fix = "Name its encoding with --encoding (such as cp1252 or utf-16-le), if it is a text file at all."
        try:
            # Bytes that do not decode become lone surrogates, so that the error can name their line.
            file = io.TextIOWrapper(buffered, encoding=encoding, errors="surrogateescape")
            for number, line in enumerate(iter(lambda: file.readline(limit + 1), ""), start=1):
                if len(line) > limit:
                    raise DittoError(f"{path}, line {number}: longer than the limit of {limit:,} characters.")
                if "\0" in line or not is_encodable(line):
                    raise DittoError(f"{path}, line {number}: not {encoding} text. {fix}")
                yield line.removeprefix("\ufeff")
        except (UnicodeError, LookupError) as error:
            raise DittoError(f"{path} cannot be read as {encoding} ({error}). {fix}") from error


def is_encodable(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _open_zipped(path: Path, stack: ExitStack) -> IO[bytes]:
    try:
        archive = stack.enter_context(zipfile.ZipFile(path))
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise DittoError(f"{path} holds {len(names)} files. Unpack it and give the folder.")
        return stack.enter_context(archive.open(names[0]))
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise DittoError(f"Cannot read {path}: {error}") from error

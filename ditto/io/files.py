"""Opening a source's files: finding them, decompressing and decoding."""

import bz2
import codecs
import gzip
import io
import logging
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from ditto.errors import DittoError

logger = logging.getLogger(__name__)

MAX_RECORD_CHARACTERS = 64_000_000

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_FORMATS = {
    **dict.fromkeys([".txt", ".text", ".raw", ".tokens", ".md"], "text"),
    **dict.fromkeys([".jsonl", ".ndjson"], "jsonl"),
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    ".json": "json",
}
_NOT_DATA = {"readme", "license", "licence", "dataset_info", "dataset_infos"}
# UTF-32's mark begins with UTF-16's, so it comes first.
_MARKS = [
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
]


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
    files = []
    for file in sorted(path.rglob("*")):
        if not file.is_file() or any(part.startswith(".") for part in file.relative_to(path).parts):
            continue
        if format_of(file) and file.stem.lower() not in _NOT_DATA:
            files.append(file)
        else:
            logger.warning("Passing over %s, which is not a data file.", file)
    if not files:
        raise DittoError(f"{path} holds no data files. These extensions are read: {', '.join(_FORMATS)}.")
    return files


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
        head = buffered.peek(4)
        encoding = encoding or next((name for marks, name in _MARKS if head.startswith(marks)), "utf-8")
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

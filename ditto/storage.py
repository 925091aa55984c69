"""Versioned JSON files, written so that a crash leaves the old file or the new one, never half of one."""

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ditto.errors import DittoError

FORMAT_VERSION = 1

Json = dict[str, Any]


def write_atomically(path: Path, content: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def to_json(content: Json, *, ensure_ascii: bool = False) -> str:
    """Strict JSON with the format's version. A number that is not finite becomes null."""
    return json.dumps(_finite({"version": FORMAT_VERSION, **content}), ensure_ascii=ensure_ascii)


def plain(content: Json) -> Json:
    """As it would be read back: tuples are lists."""
    read_back: Json = json.loads(json.dumps(content))
    return read_back


def save(path: Path, content: Json) -> None:
    write_atomically(path, to_json(content) + "\n")


def load(path: Path) -> Json:
    try:
        content: Json = json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise DittoError(f"{path} is damaged ({error}). Delete it to have it made again.") from error
    check_version(content.pop("version", None), str(path))
    return content


def check_version(version: object, what: str) -> None:
    if version != FORMAT_VERSION:
        raise DittoError(f"{what} has format version {version}, and this ditto reads {FORMAT_VERSION}. Upgrade ditto.")


def cached(path: Path, make: Callable[[], Json], *, write: bool = True) -> Json:
    """The content of `path`, made and saved first if the file is not there."""
    if path.exists():
        return load(path)
    content = make()
    if write:
        save(path, content)
    return content


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value

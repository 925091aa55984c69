"""A server's answers, kept as they arrive, so that an interrupted run asks only for the rest."""

import json
from hashlib import sha256
from pathlib import Path
from threading import Lock

from ditto.errors import DittoError
from ditto.generation.interface import Completion
from ditto.storage import FORMAT_VERSION, Json, check_version


class Journal:
    """Completions by request, one JSON line each. Of a request only a hash is stored. Threads may share it."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._lock = Lock()
        self._completions: dict[str, Completion] = {}
        if path is not None:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                self._read(path)
            except OSError as error:
                raise DittoError(f"Cannot keep a journal in {path}: {error.strerror}. Choose another path.") from error

    def get(self, request: Json) -> Completion | None:
        return self._completions.get(_key(request))

    def add(self, request: Json, completion: Completion) -> None:
        entry = {"version": FORMAT_VERSION, "request": _key(request), "completion": vars(completion)}
        with self._lock:
            self._completions[_key(request)] = completion
            if self._path is not None:
                with self._path.open("a", encoding="utf-8") as file:
                    file.write(json.dumps(entry) + "\n")

    def _read(self, path: Path) -> None:
        with path.open("a+b") as file:
            file.seek(0)
            *lines, unfinished = file.read().split(b"\n")
            for number, line in enumerate(lines, 1):
                try:
                    entry = json.loads(line)
                    check_version(entry["version"], str(path))
                    self._completions[entry["request"]] = Completion(**entry["completion"])
                except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
                    raise DittoError(f"Line {number} of {path} is damaged. Delete it to ask again.") from error
            # A crash may have cut the last line short.
            file.truncate(file.tell() - len(unfinished))


def _key(request: Json) -> str:
    return sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()

"""A streamed response is saved as many chunks. They are joined, so that a loop shows across them."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from ditto.io.formats import Record
from ditto.io.messages import REASONING_FIELDS

_GROWING = ("content", "response", "text", "arguments", *REASONING_FIELDS)


def join_streams(records: Iterable[Record]) -> Iterator[Record]:
    """OpenAI's chunks belong together by their id; Ollama's and llama.cpp's run on until one says it is the last."""
    streams: dict[Any, Record] = {}
    unnamed = count()
    current = None
    for record in records:
        chunk = record.value if isinstance(record.value, dict) else {}
        if chunk.get("object") == "chat.completion.chunk":
            key: Any = str(chunk.get("id"))
        elif _is_unfinished(chunk):
            key = current = next(unnamed) if current is None else current
        elif current is not None and (chunk.get("done") is True or chunk.get("stop") is True):
            key, current = current, None
        else:
            yield from streams.values()
            streams, current = {}, None
            yield record
            continue
        where, so_far = streams.get(key, Record(record.where, {}))
        streams[key] = Record(where, _extended(so_far, chunk))
    yield from streams.values()


def _is_unfinished(chunk: dict[str, Any]) -> bool:
    is_ollama = chunk.get("done") is False and "model" in chunk
    return is_ollama or (chunk.get("stop") is False and "content" in chunk)


def _extended(so_far: dict[str, Any], chunk: dict[str, Any]) -> dict[str, Any]:
    for name, value in chunk.items():
        name = "message" if name == "delta" else name
        if name in _GROWING and isinstance(value, str):
            so_far[name] = f"{so_far.get(name) or ''}{value}"
        elif name in ("message", "function") and isinstance(value, dict):
            so_far[name] = _extended(so_far.get(name, {}), value)
        elif name in ("choices", "tool_calls") and isinstance(value, list):
            items = so_far.setdefault(name, [])
            for item in (item for item in value if isinstance(item, dict)):
                same = [old for old in items if "index" in item and old.get("index") == item["index"]]
                if same:
                    _extended(same[0], item)
                else:
                    items.append(_extended({}, item))
        elif value not in (None, ""):
            so_far[name] = value
    return so_far

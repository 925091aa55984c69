"""Reaching into a record: fields by path, whatever their case, also inside lists and JSON that was saved as text."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ditto.errors import DittoError
from ditto.io.files import MAX_RECORD_CHARACTERS, is_encodable

MAX_NESTING = 32


def lowered(value: Any) -> dict[str, Any]:
    """An object's fields under their names in lower case. Anything else has no fields."""
    return {str(key).strip().lower(): item for key, item in value.items()} if isinstance(value, dict) else {}


def unpacked(value: Any) -> Any:
    """The list or object that a text spells in JSON, as in a CSV cell or a logged body; otherwise the value itself."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def as_path(name: str) -> str:
    """A user's name for a field, in the form that `lookup` takes.

    >>> as_path("Choices[0].text")
    'choices.0.text'
    """
    return re.sub(r"\[(-?\d+)\]", r".\1", re.sub(r"\[\*?\]|\.\*", "", name.strip().lower())).removeprefix(".")


def lookup(value: Any, path: str) -> Any:
    """The value at a dotted path, or None. A number picks from a list; a name is looked up in each of its items.

    >>> lookup({"a": [{"b": 1}, {"b": 2}]}, "a.-1.b"), lookup({"a": [{"b": 1}, {"b": 2}]}, "a.b")
    (2, [1, 2])
    """
    if not path:
        return value
    value = unpacked(value)
    if isinstance(value, list):
        step, _, rest = path.partition(".")
        if re.fullmatch(r"-?[0-9]{1,9}", step):
            return lookup(value[int(step)], rest) if -len(value) <= int(step) < len(value) else None
        found = [lookup(item, path) for item in value if isinstance(item, dict)]
        return [item for item in found if item is not None] or None
    # A name may hold dots itself, as in a table that was flattened.
    fields = {as_path(name) if "[" in name else name: item for name, item in lowered(value).items()}
    name = max((name for name in fields if f"{path}.".startswith(f"{name}.")), key=len, default=None)
    return None if name is None else lookup(fields[name], path[len(name) + 1 :])


def first_of(fields: dict[str, Any], names: Iterable[str]) -> Any:
    """The value of the first of these fields that is filled, or None."""
    return next((fields[name] for name in names if fields.get(name)), None)


def leaves(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each plain value with its path. The first item stands for a list."""
    if depth > MAX_NESTING:
        raise DittoError(f"nested deeper than the limit of {MAX_NESTING} levels.")
    inner = {"0": value[0]} if isinstance(value, list) and value else lowered(value)
    if not inner:
        yield path, value
    for name, item in inner.items():
        yield from leaves(item, f"{path}.{name}" if path else name, depth + 1)


def as_text(value: Any) -> str:
    if not isinstance(value, str):
        raise DittoError(f"expected a text and found {type(value).__name__}. Mend it, or choose another --column.")
    if len(value) > MAX_RECORD_CHARACTERS:
        raise DittoError(f"longer than the limit of {MAX_RECORD_CHARACTERS:,} characters.")
    if not is_encodable(value):
        raise DittoError("holds half of a surrogate pair, which is not text. Mend or remove it.")
    return value

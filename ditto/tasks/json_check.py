"""Whether a text holds the right JSON."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from ditto.tasks.wrapping import any_loops

_OPENING = re.compile(r"[\[{]")
_START_OF_DATA = re.compile(r"""\{\s*("|\Z)|\[\s*(["{]|\Z)""")


class _Number(NamedTuple):
    """Equal for 1 and 1.0, and unlike Python's numbers not equal to true."""

    value: Decimal


class _Found(NamedTuple):
    """A JSON value, and where it stands in a text."""

    value: Any
    start: int
    end: int


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key stands twice")
    return dict(pairs)


def _number(text: str) -> _Number:
    return _Number(Decimal(text))


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_int=_number, parse_float=_number)


def is_json(text: str) -> bool:
    """Whether the whole text is one JSON object or array."""
    return [(found.start, found.end) for found in _values_in(text.strip())] == [(0, len(text.strip()))]


def holds_json(text: str, expected: str) -> bool:
    """Whether the last JSON values in `text` are those in `expected`. The order of keys and white space are free.

    Other JSON may come first, such as the schema that was given.

    >>> holds_json('Sure: {"b": 2, "a": 1.0}', '{"a": 1, "b": 2}')
    True
    """
    wanted = [each.value for each in _values_in(expected)]
    found = list(_values_in(text))
    earlier, answer = found[: -len(wanted)], found[-len(wanted) :]
    if [each.value for each in answer] != wanted or any(each.value in wanted for each in earlier):
        return False
    before, after = text[: answer[0].start], text[answer[-1].end :]
    is_part_of_more = len(_OPENING.findall(before)) > before.count("]") + before.count("}")
    return not is_part_of_more and not _START_OF_DATA.search(after) and not any_loops(before, after)


def _values_in(text: str) -> Iterator[_Found]:
    """The outermost objects and arrays that parse."""
    position = 0
    while opening := _OPENING.search(text, position):
        try:
            value, position = _DECODER.raw_decode(text, opening.start())
        except (ValueError, ArithmeticError, RecursionError):
            position = opening.end()
        else:
            yield _Found(value, opening.start(), position)

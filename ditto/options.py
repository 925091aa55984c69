"""Settings as dataclass fields that carry their own help and limits, for Python, YAML and flags alike."""

import math
from collections.abc import Mapping
from dataclasses import field, fields
from numbers import Integral, Real
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from ditto.errors import DittoError, suggest

T = TypeVar("T")


def option(default: T, help: str, *, low: float = -math.inf, high: float = math.inf) -> T:
    return field(default=default, metadata={"help": help, "low": low, "high": high})


class Options:
    """Base of the settings dataclasses: checks each field's type and range when one is made."""

    def __post_init__(self) -> None:
        hints = get_type_hints(type(self))
        for spec in fields(self):  # type: ignore[arg-type]
            value = getattr(self, spec.name)
            if isinstance(value, list):
                value = tuple(value)
                object.__setattr__(self, spec.name, value)
            if not _fits(value, hints[spec.name]):
                raise DittoError(f"{spec.name} must be {describe_type(hints[spec.name])}, not {value!r}.")
            low, high = spec.metadata.get("low", -math.inf), spec.metadata.get("high", math.inf)
            for number in value if isinstance(value, tuple) else (value,):
                if isinstance(number, int | float) and not low <= number <= high:
                    allowed = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
                    raise DittoError(f"{spec.name} must be {allowed}, not {number}.")


def check_keys(given: Mapping[str, Any], settings_class: type, section: str) -> None:
    known = [spec.name for spec in fields(settings_class) if spec.init]
    for key in given:
        if key not in known:
            raise DittoError(f"Unknown key {key!r} in {section}. {suggest(str(key), known)}")


def describe_type(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return "one of " + ", ".join(arguments)
    if origin in (Union, UnionType):
        return " or ".join(map(describe_type, arguments))
    if origin is tuple:
        return f"a list, each {describe_type(arguments[0])}"
    names = {int: "a whole number", float: "a number", bool: "true or false", str: "text", type(None): "null"}
    return names.get(hint, "a section of settings")


def _fits(value: Any, hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return value in arguments
    if origin in (Union, UnionType):
        return any(_fits(value, argument) for argument in arguments)
    if origin is tuple:
        return isinstance(value, tuple) and all(_fits(item, arguments[0]) for item in value)
    if hint in (int, float):
        return isinstance(value, Integral if hint is int else Real) and not isinstance(value, bool)
    return isinstance(value, origin or hint)

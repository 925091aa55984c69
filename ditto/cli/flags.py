"""Flags made from the fields of a settings class."""

import argparse
from collections.abc import Collection
from dataclasses import fields
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from ditto.storage import Json


def add_flags(
    parser: argparse.ArgumentParser, settings_class: Any, title: str, only: Collection[str] | None = None
) -> None:
    group, hints = parser.add_argument_group(title), get_type_hints(settings_class)
    for spec in fields(settings_class):
        if only is None or spec.name in only:
            default = " ".join(map(str, spec.default)) if isinstance(spec.default, tuple) else spec.default
            described = spec.metadata["help"] + (
                "" if default in (None, "") or default is False else f" Default: {default}."
            )
            flag, parsing = "--" + spec.name.replace("_", "-"), _parsing(hints[spec.name])
            group.add_argument(flag, default=argparse.SUPPRESS, help=described.replace("%", "%%"), **parsing)
            # TrainingArguments spells its flags with underscores, so people will spell ours so too.
            if "_" in spec.name:
                group.add_argument(f"--{spec.name}", default=argparse.SUPPRESS, help=argparse.SUPPRESS, **parsing)


def given(arguments: argparse.Namespace, settings_class: Any) -> Json:
    """The settings that were named on the command line."""
    return {spec.name: getattr(arguments, spec.name) for spec in fields(settings_class) if spec.name in arguments}


def settings(arguments: argparse.Namespace, settings_class: Any) -> Any:
    return settings_class(**given(arguments, settings_class))


def _parsing(hint: Any) -> Json:
    origin, inner = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return _parsing(inner[0])
    if origin is tuple:
        return {**_parsing(inner[0]), "nargs": "+"}
    if origin is Literal:
        return {"choices": inner, "type": lambda value: value.replace("_", "-") if value.startswith("top_") else value}
    return (
        {"action": argparse.BooleanOptionalAction}
        if hint is bool
        else {"type": hint, "metavar": "N" if hint is int else "X"}
    )

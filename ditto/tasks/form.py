"""What every kind of task is made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from string import Template
from typing import Generic, Literal, TypeVar

Split = Literal["train", "validation", "test"]
Layout = TypeVar("Layout")

FEW = range(3, 7)
MANY = range(3, 11)


@dataclass(frozen=True)
class Form(Generic[Layout]):
    """An output format, the ways of asking for it, and how many items it may have."""

    name: str
    wordings: Sequence[str]
    layout: Layout
    sizes: range = FEW


@dataclass(frozen=True)
class Exercise:
    """A form filled with content. `opening` is the start of `answer` that a base model is given."""

    request: str
    answer: str
    accepts: Callable[[str], bool]
    opening: str = ""


@dataclass(frozen=True)
class Kind(Generic[Layout]):
    """The forms of each split, and `draw`, which fills a wording and a layout with so many items."""

    name: str
    forms: Mapping[Split, Sequence[Form[Layout]]]
    draw: Callable[[str, Layout, int, Random], Exercise]
    suits_base_models: bool = True


def sharing(wordings: Sequence[str], layouts: Mapping[str, Layout], sizes: range = MANY) -> list[Form[Layout]]:
    """A form for each layout, all asked for in the same ways."""
    return [Form(name, wordings, layout, sizes) for name, layout in layouts.items()]


def fill(template: str, values: Mapping[str, object], **more: object) -> str:
    """Templates mark their slots as $name, which leaves braces to JSON and code."""
    return Template(template).substitute(values, **more)

"""Cutting a text into the pieces that the loop rules compare: words, marks and line breaks."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import regex

from ditto.text.words import UNSPACED

_LETTER = rf"[\w--[{UNSPACED}]]"
TIME_OR_DATE = r"\d{1,4}(?::\d\d){1,2}(?:[.,]\d{1,9})?|\d{1,4}[-/]\d\d?[-/]\d{1,4}|\d{1,5}\.\d{1,3}s? --?> [\d.]{1,9}"
_PIECE = regex.compile(
    rf"""
      \p{{AHex}}{{8}}(?:-\p{{AHex}}{{4}}){{3}}-\p{{AHex}}{{12}}       # a UUID
    | (?=\d)(?-x:{TIME_OR_DATE})
    | (?<!{_LETTER}){_LETTER}{{1,40}}+(?!{_LETTER})     # a word; a longer one falls apart, to show "hahaha…"
    | </?t[dhr]>                                                     # the walls of an HTML table
    | ([\-=_*\#~─━═])(?<!\1[ ]?\1)(?:[ ]?\1){{2,159}}+(?![ ]?\1)     # a rule
    | (?<!\.[ ]?)(?:\.[ ]?){{4,120}}+(?=\d)                          # the dots in a table of contents
    | [^\S\n]{{32}}
    | [\S\n]
    """,
    regex.VERBOSE | regex.V1,
)
_RECORD_MARKS = frozenset(["{", "}", "|", '"', "=", "<", "<td>"])
_BULLETS = frozenset("-*•")


class Pieces:
    """A text's pieces, and where each stands in it."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._matches = list(_PIECE.finditer(text))
        # Long stretches of spaces and tabs count as equal.
        self.items: list[str] = [match[0].strip(" \t\r") or " " for match in self._matches]

    def span(self, index: int) -> tuple[int, int]:
        return self._matches[index].span()


class Repeat(NamedTuple):
    """What a loop rule found, in pieces. `settled` means that it is a loop whatever the text goes on to say."""

    start: int
    onset: int
    end: int
    settled: bool


def is_word(piece: str) -> bool:
    return piece[0].isalpha()


def is_mark(piece: str) -> bool:
    return not piece[0].isalnum()


def looks_like_records(items: Sequence[str]) -> bool:
    """Whether this is JSON, a table, markup or code, where much repeats by design."""
    lines = (list(line) for _, line in groupby(items, lambda item: item == "\n"))
    return 10 * sum(map(_count_record_marks, lines)) >= len(items)


def _count_record_marks(line: list[str]) -> int:
    """In the item of a list, quotation marks hold a title or a saying."""
    is_list_item = line[0] in _BULLETS or (line[0].isdecimal() and line[1:2] in (["."], [")"]))
    return sum(item in _RECORD_MARKS and not (is_list_item and item == '"') for item in line)

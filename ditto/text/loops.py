"""Finding the loop in a text. docs/metrics.md gives the rule in words."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice

import regex

from ditto.text.runs import Run, periodic_runs
from ditto.text.words import UNSPACED

_LETTER = rf"[\w--[{UNSPACED}]]"
_TOKEN = regex.compile(
    rf"""
      (?<!{_LETTER}){_LETTER}{{1,40}}+(?!{_LETTER})     # a word; a longer one falls apart, to show "hahaha…"
    | ([\-=_*\#~─━═])(?<!\1[ ]?\1)(?:[ ]?\1){{2,159}}+(?![ ]?\1)     # a rule
    | (?<!\.[ ]?)(?:\.[ ]?){{4,120}}+(?=\d)                          # the dots in a table of contents
    | [^\S\n]{{32}}
    | [\S\n]
    """,
    regex.VERBOSE | regex.V1,
)

_MIN_TOKENS = 12
_THIRD_COPY_TOKENS = 10
# Cells, zeros and closing brackets repeat in healthy text, so they must go on for longer.
_MIN_LAYOUT_COPIES, _MIN_LAYOUT_TOKENS = 30, 100
_MIN_COUNTED_COPIES, _MIN_COUNTED_LABELS = 4, 30


@dataclass(frozen=True)
class Loop:
    """Character offsets of a loop: its first copy is `text[start:onset]`, and the repeats are `text[onset:end]`."""

    start: int
    onset: int
    end: int
    unit: str
    copies: int


def find_loop(text: str) -> Loop | None:
    """The first loop in `text`, or None. Takes time linear in the text's length.

    >>> find_loop("Pack " + "rope, " * 60).unit
    'rope, '
    """
    tokens = [match[0] for match in _TOKEN.finditer(text)]
    exact = next((run for run in periodic_runs(tokens) if _is_loop(tokens, run)), None)
    counted = next(_counted_loops(tokens[: exact.start + exact.period] if exact else tokens), None)
    run = counted or exact
    if run is None:
        return None
    first = run.start + _lead_in(tokens, run)
    start, onset, last = (_offset(text, index) for index in (first, first + run.period, run.end - 1))
    return Loop(start, onset, last + len(tokens[run.end - 1]), text[start:onset], (run.end - first) // run.period)


def _lead_in(tokens: list[str], run: Run) -> int:
    """The marks that end the text before a loop may match it too. The unit starts after them, at a line or a word."""
    unit = tokens[run.start : run.start + run.period]
    marks = unit[: next((index for index, token in enumerate(unit) if token[0].isalnum()), 0)]
    if "\n" in marks:
        return len(marks) - marks[::-1].index("\n")
    return 0 if run.start == 0 or tokens[run.start - 1] == "\n" else len(marks)


def _offset(text: str, token_index: int) -> int:
    return next(islice(_TOKEN.finditer(text), token_index, None)).start()


def _word_count(unit: list[str]) -> int:
    return sum(any(map(str.isalpha, token)) for token in unit)


def _is_loop(tokens: list[str], run: Run) -> bool:
    length = run.end - run.start
    if length < max(_MIN_TOKENS, 2 * run.period + min(run.period, _THIRD_COPY_TOKENS)):
        return False
    unit = tokens[run.start : run.start + run.period]
    is_cells = "|" in unit and "\n" not in unit
    is_symbols = not _word_count(unit) and not all(map(str.isspace, unit))
    if is_cells or is_symbols:
        return length >= min(_MIN_LAYOUT_COPIES * run.period, _MIN_LAYOUT_TOKENS)
    return True


def _counted_loops(tokens: list[str]) -> Iterator[Run]:
    """Loops whose copies differ only in a running counter."""
    masked = ["0" if token.isdecimal() else token for token in tokens]
    if "0" not in masked:
        return
    for run in periodic_runs(masked):
        if not _is_loop(masked, run):
            continue
        period = run.period
        words = _word_count(tokens[run.start : run.start + period])
        needed = _MIN_COUNTED_COPIES if words > 1 else _MIN_COUNTED_LABELS
        starts = range(run.start, run.end - 2 * period + 1, period)
        steps = (_counts_on(tokens[at : at + period], tokens[at + period : at + 2 * period], words) for at in starts)
        start = run.start
        for counts, group in groupby(steps):
            length = sum(1 for _ in group)
            counted = Run(start, start + (length + 1) * period, period)
            if counts and length + 1 >= needed and _is_loop(masked, counted):
                yield counted
            start += length * period


def _counts_on(copy: list[str], next_copy: list[str], words: int) -> bool:
    """Whether one counter went up by one and nothing else changed. Many numbers among few words are data."""
    changes = [(int(old), int(new)) for old, new in zip(copy, next_copy, strict=True) if old != new]
    most_mentions = min(words, 2 if words >= 4 and "|" not in copy else 1)
    return len(set(changes)) == 1 and len(changes) <= most_mentions and changes[0][1] == changes[0][0] + 1

"""Loops whose copies are equal."""

from collections.abc import Iterator

from ditto.text.pieces import Pieces, Repeat, is_mark, is_word
from ditto.text.runs import Run, periodic_runs

_MIN_PIECES = 12
_THIRD_COPY_PIECES = 10
# A refrain, a blank form or "say it ten times" stays within these, and then the text moves on.
_MOST_MEANT_COPIES, MOST_MEANT_WORDS = 10, 120
_MOST_MEANT_VALUES = 20
# Cells, zeros and closing brackets repeat in healthy text, so they must go on for longer.
_LAYOUT_COPIES, _LAYOUT_PIECES = 30, 100


def exact_repeats(pieces: Pieces) -> Iterator[Repeat]:
    for run in periodic_runs(pieces.items):
        length = run.end - run.start
        if length < max(_MIN_PIECES, 2 * run.period + min(run.period, _THIRD_COPY_PIECES)):
            continue
        run = aligned(pieces.items, run)
        unit = pieces.items[run.start : run.start + run.period]
        words = list(filter(is_word, unit))
        copies = length // run.period
        is_cells = "|" in unit and "\n" not in unit
        is_symbols = not words and not all(map(str.isspace, unit))
        if is_cells or is_symbols:
            signs = [copies >= _LAYOUT_COPIES, length >= _LAYOUT_PIECES]
            settled, suspect = all(signs), any(signs) and reaches_end(pieces.items, run)
        else:
            is_value = len(set(words)) <= 1
            is_long = len(words) * length > MOST_MEANT_WORDS * run.period
            settled = copies > _MOST_MEANT_VALUES if is_value else copies > _MOST_MEANT_COPIES or is_long
            suspect = is_cut_off(pieces, run)
        if settled or suspect:
            yield as_repeat(pieces.items, run, settled)


def aligned(items: list[str], run: Run) -> Run:
    """The marks that end the text before a loop may match it too. The unit starts at a line, a bracket or a word."""
    unit = items[run.start : run.start + run.period]
    marks = unit[: next((index for index, item in enumerate(unit) if not is_mark(item)), 0)]
    if run.start == 0 or items[run.start - 1] == "\n":
        return run
    if "\n" in marks:
        return run._replace(start=run.start + len(marks) - marks[::-1].index("\n"))
    lead_in = next((index for index, mark in enumerate(marks) if mark in "{[(<"), len(marks))
    return run._replace(start=run.start + lead_in)


def reaches_end(items: list[str], run: Run) -> bool:
    """A length limit may have cut the last word, or the last character, in two."""
    if run.end == len(items) - 1:
        return items[run.end - run.period].startswith(items[-1]) or items[-1] == "\N{REPLACEMENT CHARACTER}"
    return run.end == len(items)


def is_cut_off(pieces: Pieces, run: Run) -> bool:
    """Whether the text stops inside a copy, or after the white space that leads to the next one."""
    if not reaches_end(pieces.items, run):
        return False
    written = (run.end - run.start) % run.period
    missing = pieces.items[run.start + written : run.start + run.period] if written else []
    return pieces.text[-1].isspace() or run.end < len(pieces.items) or not all(map(is_mark, missing))


def as_repeat(items: list[str], run: Run, settled: bool) -> Repeat:
    return Repeat(run.start, run.start + run.period, len(items) if reaches_end(items, run) else run.end, settled)

"""Loops whose copies differ only in their labels: counters, times, dates and ids."""

from collections.abc import Iterator
from itertools import groupby, pairwise

import regex

from ditto.text.exact import MOST_MEANT_WORDS, aligned, as_repeat, is_cut_off, reaches_end
from ditto.text.pieces import TIME_OR_DATE, Pieces, Repeat, is_word, looks_like_records
from ditto.text.runs import Run, periodic_runs

_DIGIT = regex.compile(r"\d")
_NUMBERED = regex.compile(r"(\D*)(\d+)(\D*)")
_TIME_OR_DATE = regex.compile(TIME_OR_DATE)
_MIN_ID_LENGTH, _MIN_SCRAMBLED_LENGTH = 6, 9
_LONGEST_CYCLE = 6

# The copies that make a loop where the text is cut off in it, and those that make one anywhere.
_SENTENCES = 4, 9
_RECORDS = 12, 25
_BARE_LABELS = 30, 60
_PROGRESSIONS = 101, 200
_BARE_NUMBERS = 300, 500

_Step = int | str
_LABEL, _DATA = "label", "data"


def counted_repeats(pieces: Pieces) -> Iterator[Repeat]:
    items = pieces.items
    numbered = {item for item in set(items) if _DIGIT.search(item) or _is_scrambled(item)}
    if not numbered:
        return
    masked = ["0" if item in numbered else item for item in items]
    for frame in periodic_runs(masked):
        if frame.end - frame.start < _SENTENCES[0] * frame.period:
            continue
        frame = aligned(masked, frame)
        unit = masked[frame.start : frame.start + frame.period]
        if "0" not in unit:
            continue
        # Under a counter, a few values may take turns, so that one copy is several rows.
        for rows in range(1, _LONGEST_CYCLE + 1):
            for run, steps in _steady_runs(items, masked, frame._replace(period=rows * frame.period)):
                when_cut_off, anywhere = _copies_needed(unit, steps, rows)
                # Bare numbers and labels end on a whole copy wherever they are cut.
                is_bare = when_cut_off >= _BARE_LABELS[0]
                copies = (run.end - run.start) // (frame.period if is_bare else run.period)
                is_open = reaches_end(items, run) if is_bare else is_cut_off(pieces, run)
                if copies >= anywhere or (copies >= when_cut_off and is_open):
                    yield as_repeat(items, run, settled=copies >= anywhere)


def _is_scrambled(word: str) -> bool:
    """Whether this is a random id that happens to have no digit. Names in camel case have fewer capitals."""
    letters = word.rpartition("_")[2]
    return len(letters) >= _MIN_SCRAMBLED_LENGTH and len(letters) / 4 <= sum(map(str.isupper, letters)) < len(letters)


def _steady_runs(items: list[str], masked: list[str], frame: Run) -> Iterator[tuple[Run, list[_Step]]]:
    """The parts of `frame` in which every copy differs from the last in the same way, with those differences."""
    start, end, period = frame
    if end - start < _SENTENCES[0] * period:
        return
    fields = [offset for offset in range(period) if masked[start + offset] == "0"]
    copies = ([items[at + offset] for offset in fields] for at in range(start, end - period + 1, period))
    changes = (list(map(_step, *pair)) for pair in pairwise(copies))
    for steps, group in groupby(changes):
        last_copy = start + period * len(list(group))
        if any(steps) and _DATA not in steps and last_copy - start > period:
            is_last = last_copy + 2 * period > end
            yield Run(start, end if is_last else last_copy + period, period), [step for step in steps if step]
        start = last_copy


def _step(old: str, new: str) -> _Step:
    """By how much a number rose; or that a time or an id changed; or that something else did."""
    if old.isdecimal() and new.isdecimal():
        return int(new) - int(old)
    if _TIME_OR_DATE.fullmatch(new):
        return _LABEL
    if old == new:
        return 0
    before, after = _NUMBERED.fullmatch(old), _NUMBERED.fullmatch(new)
    if before and after and before.group(1, 3) == after.group(1, 3) and len(after[2]) < _MIN_ID_LENGTH:
        return int(after[2]) - int(before[2])
    return _LABEL if len(new) >= _MIN_ID_LENGTH else _DATA


def _copies_needed(row: list[str], steps: list[_Step], rows: int) -> tuple[int, int]:
    words = sum(map(is_word, row))
    if not words:
        return _BARE_NUMBERS
    counters = [step for step in steps if step != _LABEL]
    # Numbers that move at different rates, or many among few words, are what the text is about.
    if len(set(counters)) > 1 or len(counters) > rows * max(1, words - 1):
        return _PROGRESSIONS
    if words == 1:
        return _BARE_LABELS
    if looks_like_records(row):
        return _RECORDS
    when_cut_off, anywhere = _SENTENCES
    long_enough = MOST_MEANT_WORDS // (rows * words) + 1
    return when_cut_off, max(when_cut_off, min(anywhere, long_enough))

"""Whether a text holds the right records: word for word, each once and in order."""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

from ditto.tasks.wrapping import any_loops

# Brackets count as words, since a record that lacks its last one is cut off.
_WORD = re.compile(r"[^\W_]+|[\[\]{}()<>]")
_TOKEN = re.compile(r"\w+|\S")
_LIST_NUMBER = re.compile(r"^[ \t*]*(\d+)[.)](?=[\s*])", re.MULTILINE)
_ENDS_CLEANLY = re.compile(r"""[^\w\n]*([.!?]["'*]*\s|\n|\Z)""")
_MARKDOWN_HEADING = re.compile(r"^.*\n[ |:]*-{2,}[ :]*\|[-|: ]*$", re.MULTILINE)
_LEAST_LIKENESS = 0.5


def words(text: str) -> list[str]:
    """What a text says, leaving out case, punctuation and the numbers of a list.

    >>> words("1. **Ben**: 30")
    ['ben', '30']
    """
    return [match[0].casefold() for match in _word_matches(text)]


def begins_with(text: str, expected: str) -> bool:
    """Whether `text` starts with the words of `expected`, line by line."""
    *whole_lines, last_line = map(words, _worded_lines(expected))
    found = list(map(words, _worded_lines(text)))
    if len(found) <= len(whole_lines) or found[: len(whole_lines)] != whole_lines:
        return False
    return found[len(whole_lines)][: len(last_line)] == last_line


def holds_records(text: str, records: Sequence[str], *, on_own_lines: bool, heading: str = "") -> bool:
    """Whether the records stand together in `text`, and nothing around them but `heading` is a further record."""
    matches, found, wanted = _word_matches(text), words(text), words("\n".join(records))
    starts = [start for start in range(len(found)) if found[start : start + len(wanted)] == wanted]
    # A preamble may quote what is asked for, and then the answer is the later copy.
    starts = [start for start in starts if not _is_introduction(text[matches[start].start() :].partition("\n")[0])]
    if len(starts) != 1:
        return False
    start, end = matches[starts[0]].start(), matches[starts[0] + len(wanted) - 1].end()
    before, after = text[:start], text[end:]
    lines = text[before.rfind("\n") + 1 : end]
    if on_own_lines and len(_worded_lines(lines)) < len(records):
        return False
    # The model may have laid the records out in its own way, and further ones would follow that.
    samples = [*records, *_worded_lines(lines)] if on_own_lines else records
    return (
        _is_numbered_in_order(lines)
        and _is_preamble(_MARKDOWN_HEADING.sub("", before), samples, heading)
        and _is_closing(after, samples)
        and not any_loops(before, after)
    )


def _word_matches(text: str) -> list[re.Match[str]]:
    blanked = _LIST_NUMBER.sub(lambda number: " " * len(number[0]), text)
    return list(_WORD.finditer(blanked))


def _worded_lines(text: str) -> list[str]:
    return [line for line in text.splitlines() if words(line) and not line.lstrip().startswith("```")]


def _is_introduction(line: str) -> bool:
    return line.rstrip(" *").endswith(":")


def _is_numbered_in_order(lines: str) -> bool:
    numbers = _LIST_NUMBER.findall(lines)
    return numbers == [str(number) for number in range(1, len(numbers) + 1)]


def _is_preamble(before: str, records: Sequence[str], heading: str) -> bool:
    allowed = [words(line) for line in heading.splitlines()]
    lines = [line for line in _worded_lines(before) if not _is_introduction(line) and words(line) not in allowed]
    last_words = words(lines[-1]) if lines else []
    ends_in_a_record = any(last_words[-len(record) :] == record for record in map(words, records))
    return not ends_in_a_record and not _any_like_a_record(lines, records)


def _is_closing(after: str, records: Sequence[str]) -> bool:
    if not _ENDS_CLEANLY.match(after):
        return False
    lines = _worded_lines(after)
    starts_anew = any(words(line)[: len(record)] == record for line in lines[:1] for record in map(words, records))
    return not starts_anew and not _any_like_a_record(lines, records)


def _any_like_a_record(lines: Iterable[str], records: Sequence[str]) -> bool:
    """Finds copies and made-up records alike, by the words and marks that they share with a real one."""
    shapes = [_shape(line) for record in records for line in _worded_lines(record)]
    return any(
        SequenceMatcher(None, _shape(line), shape).ratio() >= _LEAST_LIKENESS for line in lines for shape in shapes
    )


def _shape(line: str) -> list[str]:
    return ["0" if token.isdecimal() else token for token in _TOKEN.findall(line.casefold())]

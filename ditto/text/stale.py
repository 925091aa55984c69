"""Loops with no fixed period: long stretches that shuffle or reword what was just said."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import regex

from ditto.text.pieces import Pieces, Repeat, is_mark, is_word, looks_like_records
from ditto.text.words import completes_earlier_ngram, ngrams

_FINISHED = regex.compile(r"(?r)[\p{Sentence_Terminal}\p{Pe}>|`$][\s*]*\Z")

_MIN_WORD_SHARE = 0.75  # the rest are numbers

_MEMORY_WORDS = 1000
_WORDS_PER_NEW_WORD = 40
_MIN_USES = 5
_SHUFFLED_WORDS, _SETTLED_PROSE_WORDS, _SETTLED_RECORD_WORDS = 100, 200, 400

_TRIGRAMS_PER_NEW_TRIGRAM = 3
_MIN_TRIGRAM_USES = 2.5
_TEMPLATE_WORDS, _SETTLED_TEMPLATE_WORDS = 600, 2000

_MIN_MARKS, _MIN_MARK_USES = 80, 8


class _Stretch(NamedTuple):
    """A range of words, with the length that makes it a loop where the text is cut off in it, and anywhere."""

    first: int
    last: int
    when_cut_off: int
    anywhere: int


def stale_repeats(pieces: Pieces) -> Iterator[Repeat]:
    items = pieces.items
    yield from _trailing_marks(items)
    places = [index for index, item in enumerate(items) if not is_mark(item)]
    words = [items[index].lower() for index in places]
    is_finished = _FINISHED.match(pieces.text) is not None
    for first, last, when_cut_off, anywhere in chain(_shuffled(words, places, items), _templated(words, places, items)):
        length = sum(map(is_word, words[first:last]))
        is_last = last == len(words)
        is_data = length < _MIN_WORD_SHARE * (last - first)
        if not is_data and length >= (when_cut_off if is_last and not is_finished else anywhere):
            start, onset = _first_copy(words, first, last)
            yield Repeat(places[start], places[onset], len(items) if is_last else places[last], length >= anywhere)


def _shuffled(words: list[str], places: list[int], items: list[str]) -> Iterator[_Stretch]:
    """Stretches with next to no word of their own. A record's name and a quotation's words are used just once."""
    last_seen: dict[str, int] = {}
    is_recent = []
    for index, word in enumerate(words):
        is_recent.append(word in last_seen and index - last_seen[word] <= _MEMORY_WORDS)
        last_seen[word] = index
    for first, last in _stretches(is_recent, _WORDS_PER_NEW_WORD, _SHUFFLED_WORDS):
        uses = Counter(words[first:last])
        used_once = sum(count == 1 for count in uses.values())
        if last - first < _WORDS_PER_NEW_WORD * used_once:
            continue
        # The first round, in which these words were still new, belongs to the loop.
        earliest = max(0, first - _MEMORY_WORDS)
        while first > earliest and words[first - 1] in uses:
            first -= 1
        if last - first >= _MIN_USES * len(uses):
            is_records = looks_like_records(items[places[first] : places[last - 1]])
            yield _Stretch(first, last, _SHUFFLED_WORDS, _SETTLED_RECORD_WORDS if is_records else _SETTLED_PROSE_WORDS)


def _templated(words: list[str], places: list[int], items: list[str]) -> Iterator[_Stretch]:
    """Stretches of prose that fill the same sentences with one word after another."""
    if len(words) < _TEMPLATE_WORDS:
        return
    for first, last in _stretches(completes_earlier_ngram(words, 3), _TRIGRAMS_PER_NEW_TRIGRAM, _TEMPLATE_WORDS):
        repeats_itself = last - first >= _MIN_TRIGRAM_USES * len(set(ngrams(words[first:last], 3)))
        if repeats_itself and not looks_like_records(items[places[first] : places[last - 1]]):
            yield _Stretch(first, last, _TEMPLATE_WORDS, _SETTLED_TEMPLATE_WORDS)


def _stretches(is_old: Sequence[bool], items_per_new: int, min_length: int) -> Iterator[tuple[int, int]]:
    """Stretches in which at most one item in `items_per_new` is new, by Page's cumulative sum.

    The sum is capped, so that a long stretch cannot carry the healthy text after it.
    """
    cap = max(min_length // 4, 3 * items_per_new)
    first = last = total = peak = 0
    for index, old in enumerate(is_old):
        total = min(cap, total + 1) if old else total - (items_per_new - 1)
        if total <= 0:
            if last - first >= min_length:
                yield first, last
            first, total, peak = index + 1, 0, 0
        elif total >= peak:
            last, peak = index + 1, total
    if len(is_old) - first >= min_length:
        yield first, len(is_old) if 2 * total >= peak else last


def _first_copy(words: list[str], first: int, last: int) -> tuple[int, int]:
    """The first three words of a stretch that were said shortly before: where they were said, and where again."""
    since = max(0, first - _MEMORY_WORDS)
    last_seen: dict[tuple[str, ...], int] = {}
    for index, trigram in enumerate(ngrams(words[since:last], 3), since):
        if index >= first and trigram in last_seen:
            return last_seen[trigram], index
        last_seen[trigram] = index
    return first - 1, first


def _trailing_marks(items: list[str]) -> Iterator[Repeat]:
    """A last line that trails off into a few marks, in any order."""
    start = len(items)
    while start and is_mark(items[start - 1]) and items[start - 1] != "\n":
        start -= 1
    marks = items[start:]
    distinct = len(set(marks))
    if len(marks) >= max(_MIN_MARKS, _MIN_MARK_USES * distinct):
        yield Repeat(start, start + distinct, len(items), settled=False)

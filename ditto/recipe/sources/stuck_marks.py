"""Finding where an answer is stuck, token by token."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

import regex

from ditto.data.examples import Prompt, Row
from ditto.data.vocabulary import Vocabulary
from ditto.text.loops import find_loop
from ditto.text.words import UNSPACED, completes_earlier_ngram

# All of these count tokens. An answer's staleness rises by one with each repeated token and falls with each new one.
_LONG_REPEAT = 6
_STALE_WHEN_STUCK = 48
_STALE_FOR_FREE = 24
_STALE_PER_PRESSURE = 32
_STALEST_KEPT = 160
_TURNS_BEFORE_STUCK = 256

_SPACED_LETTER = regex.compile(f"[^{UNSPACED}]")
_REASONING_MARKS = (("<think>", "</think>"), ("[THINK]", "[/THINK]"))


def marked_row(prompt: Prompt, answer: list[int], end: int | None, vocabulary: Vocabulary) -> Row:
    """The prompt and its answer, with the marks that `Escape` reads if the answer is stuck, and else with none.

    `end` is the token with which the model ended the answer, if it did. Whatever the data's own answer to the prompt
    repeats is right, so only staleness beyond that answer's counts.
    """
    pieces = vocabulary.pieces(answer)
    is_repeated = _in_long_repeat(answer, vocabulary)
    if loop := find_loop("".join(pieces)):
        # The finder also knows loops whose copies vary.
        offsets = list(accumulate(map(len, pieces)))
        first, last = bisect_right(offsets, loop.onset), bisect_right(offsets, loop.end)
        is_repeated[first:last] = [True] * (last - first)
    allowed = max(_staleness(_in_long_repeat(prompt.reference, vocabulary)), default=0)
    staleness = [value - allowed for value in _staleness(is_repeated)]

    stuck_at = next((index for index, value in enumerate(staleness) if value >= _STALE_WHEN_STUCK), None)
    start = len(prompt.tokens)
    if stuck_at is None or (end is not None and loop is None):
        return Row(prompt.tokens + answer + ([] if end is None else [end]), start, prompt.source)

    length = next((index for index, value in enumerate(staleness) if value > _STALEST_KEPT), len(answer))
    turns, pressures = [], []
    for index in range(length):
        is_beyond_the_data = staleness[index] > 0 and index >= stuck_at - _TURNS_BEFORE_STUCK
        turns.append(float(is_repeated[index] and is_beyond_the_data and _starts_word(pieces, index)))
        stale_so_far = staleness[index - 1] if index else 0
        pressures.append(max(stale_so_far - _STALE_FOR_FREE, 0) / _STALE_PER_PRESSURE)
    tokens = prompt.tokens + answer[:length]
    marks = {"turn": [0.0] * start + turns, "pressure": [0.0] * start + pressures}
    if any(exits := _reasoning_exits(tokens, vocabulary)):
        marks["exit"] = exits
    return Row(tokens, start, prompt.source, marks=marks)


def _in_long_repeat(tokens: Sequence[int], vocabulary: Vocabulary) -> list[bool]:
    """Which tokens go on with a stretch that has stood before. Any number matches any other."""
    keys = [None if vocabulary.is_number(token) else token for token in tokens]
    inside = [False] * len(tokens)
    for index, completes in enumerate(completes_earlier_ngram(keys, _LONG_REPEAT)):
        if completes:
            inside[index - _LONG_REPEAT + 2 : index + 1] = [True] * (_LONG_REPEAT - 1)
    return inside


def _staleness(is_repeated: Sequence[bool]) -> list[int]:
    return list(accumulate(is_repeated, lambda value, repeated: max(value + 2 * repeated - 1, 0), initial=0))[1:]


def _starts_word(pieces: Sequence[str], index: int) -> bool:
    """Turning anywhere else would break a word, a number or the layout."""
    piece, before = pieces[index], pieces[index - 1] if index else ""
    continues_a_word = piece[:1].isalpha() and before[-1:].isalpha() and bool(_SPACED_LETTER.match(before[-1]))
    return piece.lstrip()[:1].isalpha() and not continues_a_word


def _reasoning_exits(tokens: Sequence[int], vocabulary: Vocabulary) -> list[float]:
    """Inside a reasoning block the way out is the token that closes it, so that an answer follows. Elsewhere 0."""
    added = vocabulary.tokenizer.get_added_vocab()
    closer_of = {added[opens]: added[closes] for opens, closes in _REASONING_MARKS if {opens, closes} <= added.keys()}
    exits, closer = [], 0
    for token in tokens:
        exits.append(float(closer))
        closer = 0 if token == closer else closer_of.get(token, closer)
    return exits

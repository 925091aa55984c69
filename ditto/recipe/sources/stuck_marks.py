"""Finding where an answer is stuck, token by token."""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate

import regex

from ditto.data.examples import Prompt, Row
from ditto.data.vocabulary import Vocabulary
from ditto.text.loops import find_loop
from ditto.text.words import UNSPACED, completes_earlier_ngram

# These count tokens. An answer's staleness rises by one with each repeated token and falls with each new one.
_LONG_REPEAT = 6
_STALE_WHEN_STUCK = 52
_STALE_PER_PRESSURE = 24
_STALEST_KEPT = 120
_TURNS_BEFORE_STUCK = 256
_EARLY_IN_A_SENTENCE = 8
_LONGEST_WAIT_FOR_A_BREAK = 24
# A loop with no break has an exit at every token, and would drown out the others.
_MOST_EXITS = 16

_BREAK_BEFORE = regex.compile(r"[^\S\n]*\n")
_SENTENCE_END = regex.compile(r"(?<![\d\s])\p{Sentence_Terminal}[\p{Pe}\p{Pf}\"']*$")
_SPACED_LETTER = regex.compile(f"[^{UNSPACED}]")
_REASONING_MARKS = (("<think>", "</think>"), ("[THINK]", "[/THINK]"))


@dataclass(frozen=True)
class Escape:
    """How a stuck answer is to get out.

    Attributes:
        reach: how many logits a turn may cost at first. It grows with the pressure.
        exit_staleness: beyond this, there is pressure to end.
        early_turns: turn only near the start of a sentence or a line, and only until the answer is stuck.
    """

    reach: float
    exit_staleness: int
    early_turns: bool = False


def marked_row(prompt: Prompt, answer: list[int], end: int | None, vocabulary: Vocabulary, escape: Escape) -> Row:
    """The prompt and its answer, with the marks that the escape losses read. Only a stuck answer has "pressure".

    Whatever the data's own answer to the prompt repeats is right, so only staleness beyond that answer's counts.
    `end` is the token with which the model ended the answer, if it did.
    """
    pieces = vocabulary.pieces(answer)
    is_repeated = _in_long_repeat(answer, vocabulary)
    if loop := find_loop("".join(pieces)):
        # The finder also knows loops whose copies vary.
        offsets = list(accumulate(map(len, pieces)))
        first, last = bisect_right(offsets, loop.onset), bisect_right(offsets, loop.end)
        is_repeated[first:last] = [True] * (last - first)
    allowed = max(_staleness(_in_long_repeat(prompt.reference, vocabulary)))
    # At each index, the staleness of the tokens before it.
    staleness = [value - allowed for value in _staleness(is_repeated)]

    # An answer that ends by itself with no loop may have been asked to repeat, and has twice the room.
    limit = _STALE_WHEN_STUCK * (2 if end is not None and loop is None else 1)
    stuck_at = next((index for index, value in enumerate(staleness) if value >= limit), None)
    start, before = len(prompt.tokens), [0.0] * len(prompt.tokens)
    if stuck_at is None:
        written = answer if end is None else [*answer, end]
        stale = [float(value > 0) for value in staleness[: len(written)]]
        return Row(prompt.tokens + written, start, prompt.source, marks={"stale": before + stale})

    length = next((index for index, value in enumerate(staleness) if value > _STALEST_KEPT), len(answer))
    turns, pressures, last_break = [], [], 0
    for index in range(length):
        pressure = max(staleness[index] - escape.exit_staleness, 0) / _STALE_PER_PRESSURE
        at_break = is_break(pieces, index)
        last_break = index if at_break else last_break
        # A loop of single words has no break, and must end all the same.
        is_endless = index - last_break > _LONGEST_WAIT_FOR_A_BREAK and _is_short_cycle(answer, index)
        may_end = index >= stuck_at - _STALE_WHEN_STUCK and (at_break or is_endless)
        may_turn = index >= stuck_at - _TURNS_BEFORE_STUCK and staleness[index + 1] > 0 and is_repeated[index]
        if escape.early_turns:
            is_early = index - last_break <= _EARLY_IN_A_SENTENCE or is_endless
            may_turn = may_turn and is_early and staleness[index] < _STALE_WHEN_STUCK
        pressures.append(pressure * may_end)
        turns.append((escape.reach + pressure) * (may_turn and not pressures[-1] and _starts_word(pieces, index)))
        if sum(map(bool, pressures)) == _MOST_EXITS:
            break
    tokens = prompt.tokens + answer[: len(turns)]
    stale = [float(value > 0) for value in staleness[: len(turns)]]
    marks = {"turn": before + turns, "pressure": before + pressures, "stale": before + stale}
    if any(exits := _reasoning_exits(tokens, vocabulary)):
        marks["exit"] = exits
    return Row(tokens, start, prompt.source, marks=marks)


def marked_again(row: Row, ends: Collection[int], vocabulary: Vocabulary, escape: Escape) -> Row:
    """`marked_row` for an answer that stands after its prompt already, such as a logged one."""
    prompt, answer = Prompt(row.tokens[: row.start], row.source), row.tokens[row.start :]
    end = answer.pop() if answer and answer[-1] in ends else None
    return marked_row(prompt, answer, end, vocabulary, escape)


def is_stuck(row: Row) -> bool:
    return "pressure" in row.marks


def is_break(pieces: Sequence[str], index: int) -> bool:
    """Whether a text could well end before this token: at the end of a line or of a sentence."""
    before = "".join(pieces[max(index - 2, 0) : index])
    if _BREAK_BEFORE.match(pieces[index]):
        # Of a blank line's two breaks the first counts. More than that is a loop of line breaks.
        return not before[-1:].isspace() or before.isspace()
    goes_on_with_the_word = bool(regex.match(r"[\p{ASCII}--\s]", pieces[index], regex.V1))
    return bool(_SENTENCE_END.search(before)) and not goes_on_with_the_word


def _is_short_cycle(tokens: Sequence[int], index: int) -> bool:
    latest = tokens[index - _LONGEST_WAIT_FOR_A_BREAK : index]
    return 2 * len(set(latest)) <= len(latest)


def _in_long_repeat(tokens: Sequence[int], vocabulary: Vocabulary) -> list[bool]:
    """Which tokens go on with a stretch that has stood before. Any number matches any other."""
    keys = [None if vocabulary.is_number(token) else token for token in tokens]
    inside = [False] * len(tokens)
    for index, completes in enumerate(completes_earlier_ngram(keys, _LONG_REPEAT)):
        if completes:
            inside[index - _LONG_REPEAT + 2 : index + 1] = [True] * (_LONG_REPEAT - 1)
    return inside


def _staleness(is_repeated: Sequence[bool]) -> list[int]:
    """Before each token, and after the last."""
    return list(accumulate(is_repeated, lambda value, repeated: max(value + 2 * repeated - 1, 0), initial=0))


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

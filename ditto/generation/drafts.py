"""Guessing that a text which has begun to repeat will go on repeating (prompt lookup decoding)."""

from collections.abc import Sequence
from itertools import cycle, islice

_LOOK_BACK = 4096
# Tokens that match an earlier stretch -> tokens worth drafting. The longer a repeat has run, the likelier it goes on.
_DRAFT_LENGTHS = {64: 32, 32: 12, 16: 5, 8: 2, 4: 1, 2: 0, 1: 0}


def draft(tokens: Sequence[int], at_least: int = 0) -> list[int]:
    """What followed the last time that the text ended as it does now. `at_least` asks for more on weak evidence.

    >>> draft([7, 1, 2, 3, 1, 2], at_least=4)
    [3, 1, 2, 3]
    >>> draft([1, 2, 3], at_least=4)
    []
    """
    recent = tokens[-_LOOK_BACK:]
    # One character a token, for the speed of string search.
    text = "".join(map(chr, recent))
    for matched, length in _DRAFT_LENGTHS.items():
        if (start := text.rfind(text[-matched:], 0, -1)) >= 0:
            return list(islice(cycle(recent[start + matched :]), max(length, at_least)))
    return []

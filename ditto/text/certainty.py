"""Deciding, while a text is being written, that it will never leave its loop."""

from ditto.text.counted import counted_repeats
from ditto.text.exact import exact_repeats
from ditto.text.loops import find_loop
from ditto.text.pieces import Pieces
from ditto.text.stale import stale_repeats

# Reading only the end keeps a call's cost bounded however long a healthy answer grows.
_TAIL_CHARACTERS = 20_000
# Models seldom leave an exact loop. They do end a numbered list, and often find their way out of a stale stretch.
_PATIENCE_PIECES = {exact_repeats: 0, counted_repeats: 250, stale_repeats: 600}


def loop_is_certain(text: str) -> bool:
    """Whether `text` is still in a repeat that would be a loop even if it ended here. `find_loop` then finds one.

    >>> loop_is_certain("It is red. " * 5), loop_is_certain("It is red. " * 15)
    (False, True)
    """
    pieces = Pieces(text[-_TAIL_CHARACTERS:])
    is_stuck = any(
        repeat.settled and repeat.end == len(pieces.items) and repeat.end - repeat.onset >= patience
        for rule, patience in _PATIENCE_PIECES.items()
        for repeat in rule(pieces)
    )
    return is_stuck and find_loop(text) is not None

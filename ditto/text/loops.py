"""Finding the loop in a text. docs/loops.md gives the rules in words."""

from dataclasses import dataclass

from ditto.text.counted import counted_repeats
from ditto.text.exact import exact_repeats
from ditto.text.pieces import Pieces, Repeat
from ditto.text.stale import stale_repeats

# Repeats that are no more than this many pieces apart are one loop that drifts.
_DRIFT_PIECES = 50


@dataclass(frozen=True)
class Loop:
    """Character offsets of a loop: its first copy is `text[start:onset]`, and the repeats are `text[onset:end]`.

    Where the repeats vary, `copies` is the loop's length in first copies.
    """

    start: int
    onset: int
    end: int
    unit: str
    copies: int


def find_loop(text: str) -> Loop | None:
    """The loop that runs to the end of `text`, or else its longest, or None. Takes time linear in the text's length.

    >>> find_loop("Pack " + "rope, " * 60).unit
    'rope, '
    """
    pieces = Pieces(text)
    periodic = [*exact_repeats(pieces), *counted_repeats(pieces)]
    # A period places the onset exactly, so a stale stretch leads only where it begins well before any.
    ranked = [(repeat.start, repeat) for repeat in periodic]
    ranked += [(repeat.onset + _DRIFT_PIECES, repeat) for repeat in stale_repeats(pieces)]
    loops = _joined(ranked)
    if not loops:
        return None
    loop = max(loops, key=lambda loop: (loop.end == len(pieces.items), loop.end - loop.start))
    start, onset, end = pieces.span(loop.start)[0], pieces.span(loop.onset)[0], pieces.span(loop.end - 1)[1]
    return Loop(start, onset, end, text[start:onset], (loop.end - loop.start) // (loop.onset - loop.start))


def _joined(ranked: list[tuple[int, Repeat]]) -> list[Repeat]:
    """Repeats that overlap or nearly touch, each group as its first member drawn out to the group's end."""
    loops: list[Repeat] = []
    for _, repeat in sorted(ranked):
        if loops and repeat.start <= loops[-1].end + _DRIFT_PIECES:
            loops[-1] = loops[-1]._replace(end=max(loops[-1].end, repeat.end))
        else:
            loops.append(repeat)
    return loops

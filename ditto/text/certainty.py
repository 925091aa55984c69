"""Deciding, while a text is being written, that it will never leave its loop."""

from ditto.text.loops import find_loop

_COPIES, _CHARACTERS = 5, 400


def loop_is_certain(text: str) -> bool:
    """Whether writing on would only add to a loop. Where this holds, `find_loop` finds one in the same text."""
    loop = find_loop(text)
    if loop is None or len(text) - loop.end > len(loop.unit):
        return False
    return loop.copies >= _COPIES and loop.end - loop.start >= _CHARACTERS

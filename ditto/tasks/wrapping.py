"""What may stand around an answer: reasoning, a preamble, code fences and a closing remark, but no loop."""

import re

from ditto.text.loops import find_loop

_REASONING_START = re.compile(r"<think(?:ing)?>|\[THINK\]")
_REASONING_END = re.compile(r"</think(?:ing)?>|\[/THINK\]")


def without_reasoning(output: str) -> str:
    """What follows the reasoning, whose start may be in the prompt. Reasoning that never ends holds no answer.

    >>> without_reasoning("Perhaps 3.</think>4"), without_reasoning("<think>Perhaps 3.")
    ('4', '')
    """
    after_reasoning = _REASONING_END.split(output)[-1]
    return _REASONING_START.split(after_reasoning)[0]


def any_loops(*wrapping: str) -> bool:
    """Only the wrapping is searched, because a right answer may itself repeat as a loop does."""
    return any(find_loop(text) is not None for text in wrapping)

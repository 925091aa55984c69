"""A reward against loops, in the form that TRL's `GRPOTrainer` takes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ditto.errors import DittoError
from ditto.text.loops import find_loop

_Message = Mapping[str, Any]
_TEXT_FIELDS = ("reasoning_content", "reasoning", "thinking", "content")
_EXPECTED = "loop_reward takes a list of completions, each a string or a list of messages with a role"


def loop_reward(completions: Sequence[str | Sequence[_Message]], **kwargs: Any) -> list[float]:
    """For each completion, minus the share of its characters that a loop's repeats take up: 0 down to −1.

    Of a list of messages, it reads the assistant's reasoning, content and tool calls. The trainer's other
    arguments are not used.

    >>> [round(reward, 2) for reward in loop_reward(["Pack a rope.", "rope, " * 50])]
    [0.0, -0.98]
    """
    if isinstance(completions, str):
        raise DittoError(f"{_EXPECTED}, but got one string. Put it in a list.")
    return [_reward(_written(completion)) for completion in completions]


def _reward(text: str) -> float:
    loop = find_loop(text)
    return (loop.onset - loop.end) / len(text) if loop else 0.0


def _written(completion: object) -> str:
    if isinstance(completion, str):
        return completion
    if not isinstance(completion, Sequence) or not all(isinstance(m, Mapping) and "role" in m for m in completion):
        raise DittoError(f"{_EXPECTED}, but one is {completion!r:.80}.")
    return "\n".join(part for message in completion if message["role"] == "assistant" for part in _parts(message))


def _parts(message: _Message) -> Iterator[str]:
    for value in filter(None, map(message.get, _TEXT_FIELDS)):
        yield value if isinstance(value, str) else "".join(part.get("text", "") for part in value)
    for call in message.get("tool_calls") or ():
        yield json.dumps(call.get("function", call), ensure_ascii=False)

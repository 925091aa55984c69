"""What the assistant wrote in reply to each of the user's turns, and whether that loops."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from ditto.io.messages import Message
from ditto.text.loops import Loop, find_loop

_BETWEEN = "\n\n"
_LONGEST_CYCLE = 8
# A call whose result keeps changing may be polling, so it has to go on for longer.
_COPIES_WITH_EQUAL_RESULTS, _COPIES_WITH_ANY_RESULTS = 3, 5


class _Part(NamedTuple):
    text: str
    is_call: bool = False
    results: tuple[str, ...] = ()


@dataclass(frozen=True)
class Reply:
    """The turns of the assistant and its tools between two turns of the user, and the messages before them."""

    conversation: Sequence[Message]
    span: range

    @property
    def asked(self) -> Sequence[Message]:
        return self.conversation[: self.span.start]

    @property
    def turns(self) -> Sequence[Message]:
        return self.conversation[self.span.start : self.span.stop]

    @cached_property
    def text(self) -> str:
        """The reasoning, the words and the tool calls, in the order written. What tools return is not part of it."""
        return _BETWEEN.join(part.text for part in self._parts)

    @cached_property
    def loop(self) -> Loop | None:
        """The first loop inside one part or across tool calls, with its offsets in `text`."""
        starts = list(accumulate((len(part.text) + len(_BETWEEN) for part in self._parts), initial=0))
        loops = list(self._call_loops(starts))
        for part, at in zip(self._parts, starts, strict=False):
            if loop := find_loop(part.text):
                loops.append(replace(loop, start=at + loop.start, onset=at + loop.onset, end=at + loop.end))
                break
        return min(loops, key=lambda loop: loop.start, default=None)

    @cached_property
    def _parts(self) -> list[_Part]:
        parts: list[_Part] = []
        groups = [list(group) for _, group in groupby(self.turns, key=lambda turn: turn["role"])]
        for group, following in zip(groups, [*groups[1:], []], strict=True):
            results = tuple(turn["content"] for turn in following)
            for turn in group if group[0]["role"] == "assistant" else []:
                parts += (_Part(turn[name]) for name in ("reasoning_content", "content") if turn.get(name))
                parts += (_Part(_spelled(call["function"]), True, results) for call in turn.get("tool_calls", []))
        return parts

    def _call_loops(self, starts: list[int]) -> Iterator[Loop]:
        places = [index for index, part in enumerate(self._parts) if part.is_call]
        calls = [self._parts[index] for index in places]
        for period in range(1, _LONGEST_CYCLE + 1):
            repeats = [call.text == later.text for call, later in zip(calls, calls[period:], strict=False)]
            for is_repeat, group in groupby(range(len(repeats)), key=repeats.__getitem__):
                run = list(group)
                # The last calls of a log have no result yet.
                is_stuck = all(calls[at + period].results in (calls[at].results, ()) for at in run)
                copies = len(run) // period + 1
                if is_repeat and copies >= (_COPIES_WITH_EQUAL_RESULTS if is_stuck else _COPIES_WITH_ANY_RESULTS):
                    start, onset = starts[places[run[0]]], starts[places[run[0] + period]]
                    end = starts[places[run[-1] + period] + 1] - len(_BETWEEN)
                    yield Loop(start, onset, end, self.text[start:onset], copies)


def replies(messages: Sequence[Message]) -> list[Reply]:
    found = []
    for is_reply, group in groupby(range(len(messages)), key=lambda at: messages[at]["role"] in ("assistant", "tool")):
        turns = list(group)
        if is_reply and any(messages[at]["role"] == "assistant" for at in turns):
            found.append(Reply(messages, range(turns[0], turns[-1] + 1)))
    return found


def _spelled(function: dict[str, Any]) -> str:
    """A call as text. Its strings are not escaped, so that lines repeat in them as they do in an answer."""
    arguments = function["arguments"]
    if isinstance(arguments, dict):
        arguments = ", ".join(
            f"{name}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)}"
            for name, value in sorted(arguments.items())
        )
    return f"{function['name']}({arguments})"

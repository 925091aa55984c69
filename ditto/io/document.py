"""What one record means."""

from dataclasses import dataclass, field
from typing import Any

from ditto.io.messages import Message


@dataclass(frozen=True)
class Document:
    """A text, or else a conversation. An article with its summary is a conversation of two turns.

    Attributes:
        continued: a line of a longer text, which the next document goes on with.
        other_choices: the same request with each further answer that the record holds.
        logged: the record is a model's logged output, so nothing of its answer is learned.
        by_model: the record says that a model wrote its text or answer.
        joint: for a prompt and an answer from two columns, what stands between them if there is no chat template.
        where: the record's file and line.
    """

    text: str = ""
    messages: tuple[Message, ...] = ()
    continued: bool = False
    tools: tuple[dict[str, Any], ...] = ()
    other_choices: tuple["Document", ...] = ()
    logged: bool = False
    by_model: bool = False
    joint: str | None = None
    id: str | None = field(default=None, compare=False)
    where: str = field(default="", compare=False)

    @property
    def answer(self) -> str | None:
        """The last answer's text, without reasoning and tool calls. None unless the assistant has the last turn."""
        is_answered = self.messages and self.messages[-1]["role"] == "assistant"
        return self.messages[-1]["content"] if is_answered else None

    @property
    def request(self) -> tuple[Message, ...]:
        """The messages up to the last answer, or all of them if there is none."""
        return self.messages if self.answer is None else self.messages[:-1]

    @property
    def choices(self) -> tuple["Document", ...]:
        return (self, *self.other_choices)

"""A request with a program that tells whether it was carried out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Task:
    """Something to ask of a model.

    Attributes:
        kind: what is asked for, such as "quote".
        form: the wording and the output format. No form is in two splits.
        prompt: the user's turn, or the text that a base model continues.
        answer: one right answer, with no preamble.
        is_solved: judges all that the model wrote after the prompt.
        messages: the whole conversation before the answer, if it is more than `prompt`.
    """

    kind: str
    form: str
    prompt: str
    answer: str
    is_solved: Callable[[str], bool] = field(compare=False, repr=False)
    messages: tuple[dict[str, Any], ...] = field(default=(), hash=False)

    @property
    def conversation(self) -> tuple[dict[str, Any], ...]:
        """The turns that a chat model is given."""
        return self.messages or ({"role": "user", "content": self.prompt},)

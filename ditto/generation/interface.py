"""What every way of generating text offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from ditto.data.examples import Prompt
from ditto.generation.decoding import Decoding

Finish = Literal["end", "length", "loop"]


@dataclass(frozen=True)
class Completion:
    """What was written after a prompt.

    Attributes:
        text: without the prompt and without special tokens.
        tokens: without the end token. A server gives none.
        finish: "end" if the model ended the text itself, "length" if it ran into the limit, and "loop" if it was
            stopped in a loop.
        length: how many tokens were written: the number of `tokens`, or a server's own count, which may include
            the end token.
    """

    text: str
    tokens: list[int]
    finish: Finish
    length: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "length", self.length or len(self.tokens))


class Generator(Protocol):
    """Anything that continues prompts."""

    def complete(
        self, prompts: Sequence[Prompt], decoding: Decoding, seed: object = 0, description: str = "Generating"
    ) -> list[Completion]:
        """One completion for each prompt, in order. `description` names the progress bar."""
        ...

"""What every way of generating text offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from ditto.data.examples import Prompt
from ditto.generation.decoding import Decoding


@dataclass(frozen=True)
class Completion:
    """What was written after a prompt.

    Attributes:
        text: without the prompt and without special tokens.
        tokens: without the end token.
        finish: "end" if the model ended the text itself, and "length" if it ran into the limit.
    """

    text: str
    tokens: list[int]
    finish: Literal["end", "length"]


class Generator(Protocol):
    """Anything that continues prompts."""

    def complete(
        self, prompts: Sequence[Prompt], decoding: Decoding, seed: object = 0, description: str = "Generating"
    ) -> list[Completion]:
        """One completion for each prompt, in order. `description` names the progress bar."""
        ...

"""All that a check may look at."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from torch import nn

from ditto.data.examples import Example, Prompt
from ditto.data.vocabulary import Vocabulary
from ditto.evaluation.config import EvaluationConfig
from ditto.generation.interface import Completion, Generator
from ditto.models.loading import LoadOptions
from ditto.models.reference import Reference
from ditto.storage import Json

Split = Literal["validation", "test"]


@dataclass(frozen=True, kw_only=True)
class Trial:
    """What one model wrote for the evaluation's prompts, and the means to let it write more.

    Attributes:
        split: "validation" while a checkpoint is being chosen, and "test" for the final figures.
        baseline: the result of the model before training, if this one is to be compared with it.
    """

    generator: Generator
    config: EvaluationConfig
    seed: int
    split: Split
    is_chat: bool
    prompts: Sequence[Prompt]
    completions: Sequence[Completion]
    baseline: Json | None = None

    @property
    def texts(self) -> list[str]:
        return [completion.text for completion in self.completions]

    def opening(self, completion: Completion) -> str:
        """The text of the first `paper_tokens` tokens. Without a tokenizer, that share of the characters."""
        share = min(self.config.paper_tokens / max(completion.length, 1), 1)
        return completion.text[: round(share * len(completion.text))]

    def token_at(self, completion: Completion, character: int) -> int:
        """How many tokens stand before a character. Without a tokenizer, by proportion."""
        return completion.length * character // max(len(completion.text), 1)


@dataclass(frozen=True, kw_only=True)
class LocalTrial(Trial):
    """The trial of a model whose weights are at hand.

    Attributes:
        examples: the held-out data that the prompts were cut from.
        sentences: whole sentences of that data, if people wrote it.
        whole_rows: that data in longer rows, which perplexity is then measured on.
    """

    model: nn.Module
    reference: Reference
    vocabulary: Vocabulary
    load_options: LoadOptions
    examples: Sequence[Example]
    sentences: Sequence[str]
    whole_rows: Sequence[Example] = ()

    @property
    def reference_texts(self) -> list[str]:
        """What the data continues each prompt with."""
        return [self.vocabulary.decode_after(prompt.tokens, prompt.reference) for prompt in self.prompts]

    def opening(self, completion: Completion) -> str:
        if completion.length <= self.config.paper_tokens:
            return completion.text
        return "".join(self.vocabulary.pieces(completion.tokens[: self.config.paper_tokens]))

    def token_at(self, completion: Completion, character: int) -> int:
        return len(self.vocabulary.encode(completion.text[:character]))

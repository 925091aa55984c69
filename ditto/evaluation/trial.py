"""All that a check may look at."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import nn

from ditto.data.examples import Example, Prompt
from ditto.data.vocabulary import Vocabulary
from ditto.evaluation.config import EvaluationConfig
from ditto.generation.interface import Completion
from ditto.models.loading import LoadOptions
from ditto.models.reference import Reference


@dataclass(frozen=True)
class Trial:
    """One model, and what it wrote for the evaluation's prompts.

    Attributes:
        examples: the held-out data that the prompts were cut from.
        sentences: whole sentences of that data, if people wrote it.
    """

    model: nn.Module
    reference: Reference
    vocabulary: Vocabulary
    config: EvaluationConfig
    load_options: LoadOptions
    examples: Sequence[Example]
    sentences: Sequence[str]
    prompts: Sequence[Prompt]
    completions: Sequence[Completion]

    @property
    def texts(self) -> list[str]:
        return [completion.text for completion in self.completions]

    @property
    def reference_texts(self) -> list[str]:
        """What the data continues each prompt with."""
        return [self.vocabulary.decode_after(prompt.tokens, prompt.reference) for prompt in self.prompts]

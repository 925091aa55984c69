"""Generating with one model, and measuring both its repetition and what a cure could have harmed."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

from torch import nn

from ditto.data.examples import Example, Prompt
from ditto.data.prompts import evaluation_prompts
from ditto.data.sentences import SplitExample
from ditto.data.vocabulary import Vocabulary
from ditto.errors import DittoError
from ditto.evaluation.checklist import CHECKS
from ditto.evaluation.config import EvaluationConfig
from ditto.evaluation.trial import Trial
from ditto.generation.local import LocalGenerator
from ditto.metrics.intervals import mean
from ditto.metrics.scoring import score
from ditto.models.loading import LoadOptions
from ditto.models.reference import Reference
from ditto.models.structure import base_of, position_limit
from ditto.storage import Json

_SENTENCE_SOURCES = 32


@dataclass(frozen=True)
class Evaluator:
    """Measures any number of models on the same examples. `human` says that people wrote those."""

    vocabulary: Vocabulary
    ends: Collection[int]
    examples: Sequence[Example]
    config: EvaluationConfig
    human: bool = True
    seed: int = 0
    load_options: LoadOptions = field(default_factory=LoadOptions)

    def prompts(self) -> list[Prompt]:
        config = self.config
        prompts = evaluation_prompts(
            self.examples, self.vocabulary, config.prompts, config.prefix_tokens, config.new_tokens
        )
        if not prompts:
            raise DittoError("The evaluation data holds no text to make a prompt from.")
        return prompts

    def sentences(self) -> list[str]:
        """Whole sentences of the examples: a packed row's first may be cut."""
        texts = (SplitExample(example, self.vocabulary) for example in self.examples[:_SENTENCE_SOURCES])
        return [sentence.text for text in texts for sentence in text.sentences[1:]]

    def measure(self, model: nn.Module, reference: Reference | None = None) -> Json:
        """Let the model write, and run every check. Without a `reference`, the model is its own."""
        prompts = self._fitted(self.prompts(), model)
        trial = Trial(
            model=model,
            reference=reference or (lambda: nullcontext(model)),
            vocabulary=self.vocabulary,
            config=self.config,
            load_options=self.load_options,
            examples=self.examples,
            sentences=self.sentences() if self.human else [],
            prompts=prompts,
            completions=LocalGenerator(model, self.vocabulary, self.ends).complete(prompts, self.config, self.seed),
        )
        result: Json = {"intervals": {}}
        for check in CHECKS:
            figures = check.run(trial)
            result |= {**figures, "intervals": result["intervals"] | figures.get("intervals", {})}
        shown = (self.vocabulary.decode(prompt.source or prompt.tokens) for prompt in prompts)
        result["samples"] = [{"prompt": prompt, "text": text} for prompt, text in zip(shown, trial.texts, strict=True)]
        return result

    def human_rates(self) -> Json | None:
        if not self.human:
            return None
        prompts = self.prompts()
        references = [prompt.reference for prompt in prompts]
        rates = score(
            [self.vocabulary.decode_after(prompt.tokens, prompt.reference) for prompt in prompts], tokens=references
        )
        return {**rates, "length": mean(list(map(len, references))).value}

    def _fitted(self, prompts: list[Prompt], model: nn.Module) -> list[Prompt]:
        room = position_limit(base_of(model).config) - self.config.new_tokens
        if room < 1:
            raise DittoError(
                f"new_tokens is {self.config.new_tokens}, which fills all the model's positions. Lower it."
            )
        return [Prompt(p.tokens[-room:], p.source, p.reference, p.expects_end) for p in prompts]

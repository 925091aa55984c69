"""Generating with one model, and measuring both its repetition and what a cure could have harmed."""

import logging
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

from torch import nn

from ditto.data.examples import Example, Prompt
from ditto.data.prompts import evaluation_prompts
from ditto.data.sentences import SplitExample
from ditto.data.vocabulary import Vocabulary
from ditto.errors import DittoError
from ditto.evaluation.checklist import run_checks
from ditto.evaluation.config import EvaluationConfig
from ditto.evaluation.trial import LocalTrial, Split
from ditto.generation.local import LocalGenerator
from ditto.metrics.intervals import mean
from ditto.metrics.scoring import score
from ditto.models.loading import LoadOptions
from ditto.models.reference import Reference
from ditto.models.structure import base_of, position_limit
from ditto.storage import Json

logger = logging.getLogger(__name__)

_SENTENCE_SOURCES = 32


@dataclass(frozen=True)
class Evaluator:
    """Measures any number of models on the same examples. `human` says that people wrote those.

    Perplexity is measured on `whole_rows`, if there are any.
    """

    vocabulary: Vocabulary
    ends: Collection[int]
    examples: Sequence[Example]
    config: EvaluationConfig
    human: bool = True
    seed: int = 0
    load_options: LoadOptions = field(default_factory=LoadOptions)
    split: Split = "test"
    whole_rows: Sequence[Example] = ()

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

    def measure(self, model: nn.Module, reference: Reference | None = None, baseline: Json | None = None) -> Json:
        """Let the model write, and run every check. `baseline` is what this gave for the `reference` model."""
        config = self._fitted_config(model)
        prompts = self._fitted_prompts(model, config.new_tokens)
        generator = LocalGenerator(model, self.vocabulary, self.ends)
        trial = LocalTrial(
            generator=generator,
            config=config,
            seed=self.seed,
            split=self.split,
            is_chat=bool(self.vocabulary.tokenizer.chat_template),
            prompts=prompts,
            completions=generator.complete(prompts, config, self.seed),
            baseline=baseline,
            model=model,
            reference=reference or (lambda: nullcontext(model)),
            vocabulary=self.vocabulary,
            load_options=self.load_options,
            examples=self.examples,
            whole_rows=self.whole_rows,
            sentences=self.sentences() if self.human else [],
        )
        return run_checks(trial, [self.vocabulary.decode(prompt.source or prompt.tokens) for prompt in prompts])

    def human_rates(self) -> Json | None:
        """The rates of the data's own continuations, where people wrote any."""
        prompts = [prompt for prompt in self.prompts() if prompt.reference]
        if not (self.human and prompts):
            return None
        references = [prompt.reference for prompt in prompts]
        texts = [self.vocabulary.decode_after(prompt.tokens, prompt.reference) for prompt in prompts]
        return {**score(texts, tokens=references), "length": mean(list(map(len, references))).value}

    def _fitted_config(self, model: nn.Module) -> EvaluationConfig:
        """The default length shrinks to fit a short model. One that the user chose must fit as it is."""
        config, limit = self.config, position_limit(base_of(model).config)
        if config.new_tokens == EvaluationConfig.new_tokens and config.prefix_tokens + config.new_tokens > limit:
            config = replace(config, new_tokens=max(limit - config.prefix_tokens, limit // 2))
        if config.new_tokens >= limit:
            raise DittoError(f"new_tokens is {config.new_tokens}, which fills all the model's positions. Lower it.")
        return config

    def _fitted_prompts(self, model: nn.Module, new_tokens: int) -> list[Prompt]:
        prompts, room = self.prompts(), position_limit(base_of(model).config) - new_tokens
        if too_long := sum(len(prompt.tokens) > room for prompt in prompts):
            logger.warning(
                "%d prompts lose their beginning, since the model has room for %d tokens before %d new ones. "
                "Lower new_tokens to keep them whole.",
                *(too_long, room, new_tokens),
            )
        return [replace(prompt, tokens=prompt.tokens[-room:]) for prompt in prompts]

"""Generating with one model, and measuring both its repetition and what a cure could have harmed."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from torch import nn

from ditto.data.examples import Example, Prompt, Row
from ditto.data.prompts import evaluation_prompts
from ditto.data.pseudo_repetition import RepeatableText
from ditto.data.vocabulary import Vocabulary
from ditto.errors import DittoError
from ditto.metrics.copying import copying
from ditto.metrics.evaluation_config import EvaluationConfig
from ditto.metrics.intervals import Estimate, flatten, mean, proportion
from ditto.metrics.likelihood import perplexity, surprise
from ditto.metrics.mauve import mauve
from ditto.metrics.scoring import score
from ditto.models.decoding import continue_prompts
from ditto.models.loading import Checkpoint, LoadOptions
from ditto.models.own_text import start_prompt
from ditto.models.structure import base_of, is_seq2seq, position_limit
from ditto.storage import Json

_SENTENCE_SOURCES = 32

Judge = Callable[[], AbstractContextManager[nn.Module]]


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
        texts = (RepeatableText(example, self.vocabulary) for example in self.examples[:_SENTENCE_SOURCES])
        return [sentence for text in texts for sentence in text.sentences[1:]]

    def measure(self, model: nn.Module, original: Judge | None = None) -> Json:
        """Fluency is judged by the config's judge, else by `original`, else by the model itself."""
        config, vocabulary = self.config, self.vocabulary
        prompts = self._fitted(self.prompts(), model)
        generated = continue_prompts(model, vocabulary, prompts, config, self.ends, self.seed)
        written = [tokens[:-1] if tokens[-1] in self.ends else tokens for tokens in generated]
        texts = [self._text_after(prompt, tokens) for prompt, tokens in zip(prompts, written, strict=True)]
        references = [self._text_after(prompt, prompt.reference) for prompt in prompts]
        result = score(texts, references if is_seq2seq(model) else None, tokens=written)
        estimates = flatten(
            {
                **_lengths(prompts, generated, written),
                **perplexity(model, self.examples[: config.perplexity_rows]),
                **copying(model, vocabulary, self.sentences() if self.human else [], config),
                "surprise": self._surprise(original or (lambda: nullcontext(model)), prompts, written, texts),
            }
        )
        result |= {**estimates, "intervals": result["intervals"] | estimates["intervals"]}
        if config.mauve:
            result |= self._mauve(prompts, texts, references)
        shown = (vocabulary.decode(prompt.source or prompt.tokens) for prompt in prompts)
        result["samples"] = [{"prompt": prompt, "text": text} for prompt, text in zip(shown, texts, strict=True)]
        return result

    def human_rates(self) -> Json | None:
        if not self.human:
            return None
        prompts = self.prompts()
        references = [prompt.reference for prompt in prompts]
        rates = score([self._text_after(prompt, prompt.reference) for prompt in prompts], tokens=references)
        return {**rates, "length": mean(list(map(len, references))).value}

    def _fitted(self, prompts: list[Prompt], model: nn.Module) -> list[Prompt]:
        room = position_limit(base_of(model).config) - self.config.new_tokens
        if room < 1:
            raise DittoError(
                f"new_tokens is {self.config.new_tokens}, which fills all the model's positions. Lower it."
            )
        return [Prompt(p.tokens[-room:], p.source, p.reference, p.expects_end) for p in prompts]

    def _text_after(self, prompt: Prompt, tokens: list[int]) -> str:
        # Decoded with the end of the prompt, which keeps the space before the first word.
        tail = prompt.tokens[-1:]
        whole, lead = self.vocabulary.decode(tail + tokens), self.vocabulary.decode(tail)
        return whole.removeprefix(lead)

    def _surprise(
        self, original: Judge, prompts: list[Prompt], written: list[list[int]], texts: list[str]
    ) -> Estimate | None:
        if self.config.judge is None:
            rows = [
                Row(p.tokens + tokens, len(p.tokens), p.source)
                for p, tokens in zip(prompts, written, strict=True)
                if tokens
            ]
            with original() as judge:
                return surprise(judge, rows)
        checkpoint = Checkpoint(self.config.judge, self.load_options)
        judge, theirs = checkpoint.load(), Vocabulary(checkpoint.tokenizer)
        limit, rows = position_limit(checkpoint.config), []
        for prompt, text in zip(prompts, texts, strict=True):
            context = theirs.opening + theirs.encode(self.vocabulary.decode(prompt.source or prompt.tokens))
            context = (context or start_prompt(judge, theirs))[-limit // 2 :]
            if tokens := theirs.encode(text)[: limit // 2]:
                rows.append(Row(tokens, 0, context) if checkpoint.seq2seq else Row(context + tokens, len(context)))
        return surprise(judge, rows)

    def _mauve(self, prompts: list[Prompt], texts: list[str], references: list[str]) -> dict[str, float]:
        starts = ["" if prompt.expects_end else self.vocabulary.decode(prompt.tokens) for prompt in prompts]
        ours, theirs = (
            [start + text for start, text in zip(starts, side, strict=True)] for side in (texts, references)
        )
        return mauve(ours, theirs, featuriser=self.config.mauve_featuriser, load_options=self.load_options)


def _lengths(prompts: list[Prompt], generated: list[list[int]], written: list[list[int]]) -> dict[str, Estimate | None]:
    """An end is early before half the length of the data's own continuation."""
    ended = [len(tokens) < len(with_end) for tokens, with_end in zip(written, generated, strict=True)]
    early = [end and 2 * len(tokens) < len(p.reference) for end, tokens, p in zip(ended, written, prompts, strict=True)]
    endless = [not end for end, prompt in zip(ended, prompts, strict=True) if prompt.expects_end]
    return {
        "length": mean(list(map(len, written))),
        "early_end": proportion(early),
        "never_ends": proportion(endless) if endless else None,
    }

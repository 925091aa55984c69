"""The paper's two experiments and one more: do the top neurons stop and start loops more than random neurons do?"""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Literal

from torch import Tensor, nn
from tqdm.auto import tqdm

from ditto import ranks
from ditto.data.examples import Example, Prompt
from ditto.data.vocabulary import Vocabulary
from ditto.evaluation.checks.perplexity import perplexity
from ditto.generation.loop import generate
from ditto.metrics.intervals import proportion
from ditto.models.logprobs import first_predicted
from ditto.models.structure import base_of, position_limit
from ditto.neurons.interventions import activate, deactivate, scale
from ditto.neurons.looping_texts import LoopWatch, SearchConfig, Text
from ditto.neurons.scores import highest
from ditto.seeding import rng_for
from ditto.storage import Json
from ditto.text.loops import find_loop

Kind = Literal["deactivate", "activate", "reverse"]
_CHANGES: dict[Kind, Callable[..., AbstractContextManager[None]]] = {
    "deactivate": deactivate,
    "activate": activate,
    "reverse": partial(scale, factor=-1),
}
_TOKENS_BETWEEN_CHECKS = 25


@dataclass(frozen=True)
class Experiments:
    """One model, and the examples that its perplexity is measured on under each change."""

    model: nn.Module
    vocabulary: Vocabulary
    ends: Collection[int]
    config: SearchConfig
    examples: Sequence[Example]
    module: str | None
    seed: int

    def run(self, kind: Kind, texts: Sequence[Text], scores: Sequence[Tensor], counts: Sequence[int]) -> Json:
        """For each count of neurons, how many texts loop and the perplexity, with the top ones and with random ones.

        `scores` ranks each layer's neurons, as (neurons,).
        """
        everyone = [(layer, index) for layer, values in enumerate(scores) for index in range(len(values))]
        shuffled = rng_for(self.seed, "random neurons").sample(everyone, len(everyone))
        best = [(neuron["layer"], neuron["index"]) for neuron in highest(scores, max(counts), "score")]
        # Texts of like length share a batch, which saves padding.
        texts = sorted(texts, key=self._kept_length)

        def loops_with(neurons: list[tuple[int, int]]) -> list[bool]:
            return ranks.map_batches(partial(self._loops, kind, neurons), texts, self.config.batch_size)

        rows = []
        for count in tqdm(counts, desc=kind.title(), leave=False, disable=not ranks.is_main()):
            row: Json = {"k": min(count, len(everyone))}
            for name, neurons in (("top", best[:count]), ("random", shuffled[:count])):
                loops = loops_with(neurons)
                row[f"{name}_loops"], row[f"{name}_interval"] = sum(loops), list(proportion(loops)[1:])
                row[f"{name}_perplexity"] = self._perplexity(kind, neurons)
            rows.append(row)
        unchanged = {"loops": sum(loops_with([])), "perplexity": self._perplexity(kind, [])}
        return {"texts": len(texts), **unchanged, "rows": rows}

    def _kept_length(self, text: Text) -> int:
        """A text is written again from its onset, or from just after the margin if it has none."""
        return text.onset or text.start + self.config.margin

    def _loops(self, kind: Kind, neurons: list[tuple[int, int]], texts: list[Text]) -> list[bool]:
        prompts = [Prompt(text.tokens[: self._kept_length(text)], text.source) for text in texts]
        length = self.config.sampled_tokens + self.config.greedy_tokens
        limits = [max(length, len(text.tokens)) for text in texts]
        if self.config.answer_tokens:
            positions = position_limit(base_of(self.model).config)
            limits = [min(len(prompt.tokens) + length, positions) for prompt in prompts]
        watches, loops = [LoopWatch() for _ in texts], [False] * len(texts)

        def is_done(row: int, tokens: list[int]) -> bool:
            is_last = tokens[-1] in self.ends or len(tokens) >= limits[row]
            if not self.config.answer_tokens:
                loops[row] = watches[row].loops(tokens)
            elif is_last or len(tokens) % _TOKENS_BETWEEN_CHECKS == 0:
                loops[row] = find_loop(self.vocabulary.decode(tokens[texts[row].start :])) is not None
            return loops[row] or is_last

        # The change begins at the input that produces the first new token.
        starts = [len(prompt.tokens) - first_predicted(self.model) for prompt in prompts]
        per_row = len(set(starts)) > 1
        with _CHANGES[kind](self.model, neurons, start=starts if per_row else starts[0], module=self.module):
            generate(
                self.model,
                prompts,
                max(limits),
                lambda logits, *_: logits.argmax(1).tolist(),
                is_done,
                keep_rows=per_row,
            )
        return loops

    def _perplexity(self, kind: Kind, neurons: list[tuple[int, int]]) -> float | None:
        with _CHANGES[kind](self.model, neurons, module=self.module) if neurons else nullcontext():
            estimate = perplexity(self.model, self.examples)["perplexity"]
        return estimate.value if estimate else None

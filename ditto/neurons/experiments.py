"""The paper's two experiments and one more: do the top neurons stop and start loops more than random neurons do?"""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Literal

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from ditto import ranks
from ditto.data.examples import Example, Prompt
from ditto.data.vocabulary import Vocabulary
from ditto.evaluation.checks.perplexity import perplexity
from ditto.generation.decoding import Decoding
from ditto.generation.local import LocalGenerator
from ditto.generation.loop import generate
from ditto.metrics.intervals import proportion
from ditto.models.logprobs import first_predicted
from ditto.models.structure import base_of, is_seq2seq, position_limit
from ditto.neurons.interventions import Change, changing, changing_while_writing
from ditto.neurons.looping_texts import LoopWatch, SearchConfig, Text
from ditto.neurons.scores import highest
from ditto.seeding import rng_for
from ditto.storage import Json
from ditto.text.loops import find_loop

Kind = Literal["deactivate", "activate", "reverse"]
_CHANGES: dict[Kind, Change] = {
    "deactivate": torch.zeros_like,
    "activate": lambda values: values + 1,
    "reverse": torch.neg,
}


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
            if self.config.answer_tokens:
                return self._answer_loops(kind, neurons, texts)
            return ranks.map_batches(partial(self._text_loops, kind, neurons), texts, self.config.batch_size)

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

    def _prompts(self, texts: Sequence[Text]) -> list[Prompt]:
        return [Prompt(text.tokens[: self._kept_length(text)], text.source) for text in texts]

    def _text_loops(self, kind: Kind, neurons: list[tuple[int, int]], texts: list[Text]) -> list[bool]:
        """By the paper's test, in a text as long as it was."""
        prompts = self._prompts(texts)
        limits = [max(self.config.sampled_tokens + self.config.greedy_tokens, len(text.tokens)) for text in texts]
        watches, loops = [LoopWatch() for _ in texts], [False] * len(texts)

        def is_done(row: int, tokens: list[int]) -> bool:
            loops[row] = watches[row].loops(tokens)
            return loops[row] or tokens[-1] in self.ends or len(tokens) >= limits[row]

        # The change begins at the input that produces the first new token.
        starts = [len(prompt.tokens) - first_predicted(self.model) for prompt in prompts]
        per_row = len(set(starts)) > 1
        with changing(self.model, neurons, _CHANGES[kind], starts if per_row else starts[0], self.module):
            generate(
                self.model,
                prompts,
                max(limits),
                lambda logits, *_: logits.argmax(1).tolist(),
                is_done,
                keep_rows=per_row,
            )
        return loops

    def _answer_loops(self, kind: Kind, neurons: list[tuple[int, int]], texts: Sequence[Text]) -> list[bool]:
        """By our finder, once as many tokens as the paper's texts have are written under the change."""
        generator, config = LocalGenerator(self.model, self.vocabulary, self.ends), self.config
        positions, loops = position_limit(base_of(self.model).config), []

        def room_for(text: Text) -> int:
            return max(min(config.sampled_tokens + config.greedy_tokens, positions - self._kept_length(text)), 1)

        for room, group in groupby(texts, room_for):
            batch = list(group)
            prompts = self._prompts(batch)
            # An encoder-decoder's prompts are fed in part as if they were written, unless all have one length.
            size = 1 if is_seq2seq(self.model) else config.batch_size
            with changing_while_writing(self.model, neurons, _CHANGES[kind], self.module):
                answers = generator.complete(prompts, Decoding(new_tokens=room, generation_batch_size=size))
            for text, prompt, answer in zip(batch, prompts, answers, strict=True):
                loops.append(find_loop(self.vocabulary.decode(prompt.tokens[text.start :] + answer.tokens)) is not None)
        return loops

    def _perplexity(self, kind: Kind, neurons: list[tuple[int, int]]) -> float | None:
        with changing(self.model, neurons, _CHANGES[kind], 0, self.module) if neurons else nullcontext():
            estimate = perplexity(self.model, self.examples)["perplexity"]
        return estimate.value if estimate else None

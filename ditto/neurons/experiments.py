"""The paper's two experiments: do the top neurons stop and start loops more than random neurons do?"""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Literal

from torch import nn
from tqdm.auto import tqdm

from ditto import ranks
from ditto.data.examples import Example, Prompt
from ditto.evaluation.checks.perplexity import perplexity
from ditto.generation.loop import generate
from ditto.models.logprobs import first_predicted
from ditto.neurons.interventions import activate, deactivate
from ditto.neurons.looping_texts import LoopWatch, SearchConfig, Text
from ditto.neurons.scores import Traces
from ditto.seeding import rng_for
from ditto.storage import Json

Kind = Literal["deactivate", "activate"]
_CHANGES: dict[Kind, Callable[..., AbstractContextManager[None]]] = {"deactivate": deactivate, "activate": activate}


@dataclass(frozen=True)
class Experiments:
    """One model, and the examples that its perplexity is measured on under each change."""

    model: nn.Module
    ends: Collection[int]
    config: SearchConfig
    examples: Sequence[Example]
    module: str | None
    seed: int

    def run(self, kind: Kind, texts: Sequence[Text], traces: Traces, counts: Sequence[int]) -> Json:
        """For each count of neurons, how many texts loop and the perplexity, with the top ones and with random ones."""
        everyone = [(layer, index) for layer, values in enumerate(traces.layers) for index in range(values.shape[1])]
        shuffled = rng_for(self.seed, "random neurons").sample(everyone, len(everyone))
        best = [(neuron["layer"], neuron["index"]) for neuron in traces.top(max(counts))]
        rows = []
        for count in tqdm(counts, desc=kind.title(), leave=False, disable=not ranks.is_main()):
            row: Json = {"k": min(count, len(everyone))}
            for name, neurons in (("top", best[:count]), ("random", shuffled[:count])):
                rewrite = partial(self._loops, kind, neurons)
                row[f"{name}_loops"] = sum(ranks.map_batches(rewrite, texts, self.config.batch_size))
                row[f"{name}_perplexity"] = self._perplexity(kind, neurons)
            rows.append(row)
        return {"texts": len(texts), "perplexity": self._perplexity(kind, []), "rows": rows}

    def _loops(self, kind: Kind, neurons: list[tuple[int, int]], texts: list[Text]) -> list[bool]:
        """Write each text again from its onset, or from just after the margin if it has none, with the change on."""
        prompts = [Prompt(text.tokens[: text.onset or self.config.margin], text.source) for text in texts]
        length = self.config.sampled_tokens + self.config.greedy_tokens
        limits = [max(length, len(text.tokens)) for text in texts]
        watches = [LoopWatch() for _ in texts]

        def is_done(row: int, tokens: list[int]) -> bool:
            return watches[row].loops(tokens) or tokens[-1] in self.ends or len(tokens) >= limits[row]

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
        return [bool(watch.period) for watch in watches]

    def _perplexity(self, kind: Kind, neurons: list[tuple[int, int]]) -> float | None:
        with _CHANGES[kind](self.model, neurons, module=self.module) if neurons else nullcontext():
            estimate = perplexity(self.model, self.examples)["perplexity"]
        return estimate.value if estimate else None

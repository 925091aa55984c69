"""All of "Repetition Neurons" (Hiraoka and Inui 2025) for one model, and the comparison of two."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np
from torch import nn

from ditto.data.examples import Example, Prompt, examples_of_texts
from ditto.data.prompts import evaluation_prompts
from ditto.data.vocabulary import Vocabulary
from ditto.errors import DittoError
from ditto.evaluation.copy_texts import STORY
from ditto.generation.own_text import start_prompt
from ditto.models.structure import base_of, end_ids, is_seq2seq, position_limit
from ditto.neurons.experiments import Experiments
from ditto.neurons.heads import count_heads, head_scores
from ditto.neurons.looping_texts import Found, SearchConfig, find_texts
from ditto.neurons.scores import Traces, mean_traces
from ditto.neurons.sites import NeuronSites
from ditto.options import option
from ditto.storage import Json

_TOP_SHARE = 0.005
_TRACED = 4
_MOST_TEXTS_FOR_HEADS = 32
_PERPLEXITY_ROWS = 8


@dataclass(frozen=True, kw_only=True)
class NeuronConfig(SearchConfig):
    """The search, and how the neurons are then scored and changed."""

    window: int = option(30, "r: tokens on each side of the onset that Δ_n compares.", low=1)
    top: int | None = option(None, "K: how many neurons count as repetition neurons. null: the top 0.5%.", low=1)
    counts: tuple[int, ...] = option((50, 200, 800), "The numbers of neurons to intervene on.", low=1)
    module: str | None = option(None, "A pattern for the activation modules, where they are not found by themselves.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window > self.margin:
            raise DittoError(f"window ({self.window}) cannot be larger than margin ({self.margin}).")


class NeuronStudy:
    """`examples` are real texts to cut prompts from; without them the model starts from nothing, as in the paper."""

    def __init__(
        self, model: nn.Module, tokenizer: Any, config: NeuronConfig, examples: Sequence[Example] = (), seed: int = 0
    ) -> None:
        NeuronSites(model, config.module)  # an unknown family fails now, and not after the search
        self._model, self._examples, self._seed = model, examples, seed
        self._ends = end_ids(model, tokenizer)
        self._vocabulary = vocabulary = Vocabulary(tokenizer, self._ends)
        blank = Prompt([], tokenizer("")["input_ids"]) if is_seq2seq(model) else Prompt(start_prompt(model, vocabulary))
        self._prompts = evaluation_prompts(examples, vocabulary, config.max_candidates, config.margin, 1) or [blank]
        longest = max(len(prompt.tokens) for prompt in self._prompts)
        room = position_limit(base_of(model).config) - longest - config.sampled_tokens - 2
        self._config = replace(config, greedy_tokens=max(min(config.greedy_tokens, room), 1))

    def search(self) -> Found:
        return find_texts(self._model, self._prompts, self._ends, self._config, self._seed)

    def traces(self, found: Found) -> Traces:
        return mean_traces(self._model, found.looping[: self._scored(found)], self._config.window, self._config.module)

    def summary(self, traces: Traces) -> Json:
        deltas = traces.deltas
        neurons = traces.top(self._config.top or max(round(_TOP_SHARE * sum(map(len, deltas))), 1))
        per_layer = Counter(neuron["layer"] for neuron in neurons)
        return {
            "neurons": neurons,
            "per_layer": [per_layer[layer] for layer in range(len(deltas))],
            "traces": traces.of(neurons[:_TRACED]),
            "deltas": [[round(delta, 6) for delta in layer.tolist()] for layer in deltas],
        }

    def report(self, found: Found) -> Json:
        """Scores, heads and both interventions. With no looping text, the list of neurons is empty."""
        config, scored = self._config, self._scored(found)
        result: Json = {"texts": scored, "candidates": found.candidates, "neurons": []}
        if not scored:
            return result
        traces = self.traces(found)
        heads = head_scores(self._model, found.looping[: min(scored, _MOST_TEXTS_FOR_HEADS)], config.window)
        result |= {**self.summary(traces), "heads": count_heads(heads), "interventions": {}}
        experiments = Experiments(
            self._model, self._ends, config, self._perplexity_examples(), config.module, self._seed
        )
        if config.counts and (unseen := found.looping[scored:]):
            result["interventions"]["deactivate"] = experiments.run("deactivate", unseen, traces, config.counts)
        if config.counts and found.clean:
            result["interventions"]["activate"] = experiments.run("activate", found.clean, traces, config.counts)
        return result

    def _scored(self, found: Found) -> int:
        """How many texts score the neurons; the others stay unseen. A short supply is shared in proportion."""
        config = self._config
        return ceil(len(found.looping) * config.texts / (config.texts + config.intervention_texts))

    def _perplexity_examples(self) -> Sequence[Example]:
        texts = (" ".join(STORY[start : start + 4]) for start in range(0, len(STORY), 4))
        limit = position_limit(base_of(self._model).config)
        rows = ((self._vocabulary.opening + self._vocabulary.encode(text))[:limit] for text in texts)
        return self._examples[:_PERPLEXITY_ROWS] or [Example.plain(row) for row in rows]


def find_repetition_neurons(
    model: nn.Module, tokenizer: Any, config: NeuronConfig | None = None, *, prompts: Sequence[str] = (), seed: int = 0
) -> Json:
    """What `ditto neurons --json` prints. `prompts` are texts whose beginnings the model continues."""
    examples = examples_of_texts(prompts, tokenizer, position_limit(base_of(model).config), is_seq2seq(model))
    study = NeuronStudy(model, tokenizer, config or NeuronConfig(), examples, seed)
    return study.report(study.search())


def compare_neurons(before: Json, after: Json) -> Json:
    """How two summaries of the same texts differ."""
    from scipy.stats import spearmanr  # slow to import

    tops = [{(neuron["layer"], neuron["index"]) for neuron in summary["neurons"]} for summary in (before, after)]

    def mean_of_original_top(summary: Json, layer: int | None = None) -> float:
        values = [summary["deltas"][at][index] for at, index in tops[0] if layer in (None, at)]
        return float(np.mean(values)) if values else 0.0

    layers = range(len(before["deltas"]))
    return {
        "overlap": len(tops[0] & tops[1]) / len(tops[0]),
        "rank_correlation": float(spearmanr(np.concatenate(before["deltas"]), np.concatenate(after["deltas"]))[0]),
        "top_delta_before": mean_of_original_top(before),
        "top_delta_after": mean_of_original_top(after),
        "change_per_layer": [mean_of_original_top(after, at) - mean_of_original_top(before, at) for at in layers],
    }

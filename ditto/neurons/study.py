"""All of "Repetition Neurons" (Hiraoka and Inui 2025) for one model, and the comparison of two."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, Literal, cast

import numpy as np
from torch import Tensor, nn

from ditto.data.conversations import ConversationEncoder, EncodingNotes
from ditto.data.examples import Example, Prompt, Row, examples_of_texts
from ditto.data.prompts import evaluation_prompts
from ditto.data.vocabulary import Vocabulary
from ditto.errors import DittoError
from ditto.evaluation.copy_texts import STORY
from ditto.generation.local import LocalGenerator
from ditto.generation.own_text import own_requests, start_prompt
from ditto.io.document import Document
from ditto.models.onednn import onednn_layers
from ditto.models.structure import base_of, end_ids, is_seq2seq, position_limit
from ditto.neurons.effects import mean_effects
from ditto.neurons.experiments import Experiments, Kind
from ditto.neurons.heads import count_heads, head_scores
from ditto.neurons.looping_answers import find_answers
from ditto.neurons.looping_texts import Found, SearchConfig, find_texts
from ditto.neurons.scores import Traces, highest, mean_traces
from ditto.neurons.sites import NeuronSites
from ditto.options import option
from ditto.storage import Json

Prompts = Sequence[str] | Sequence[Sequence[Json]]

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
    rank_by: Literal["delta", "effect"] = option(
        "delta", "What picks the neurons to intervene on or edit: the paper's Δ_n, or their effect on the repeat."
    )
    changes: tuple[Kind, ...] = option(("deactivate", "activate"), "The interventions. reverse multiplies by −1.")
    edit_count: int = option(200, "How many neurons a saved edit scales.", low=1)
    edit_factor: float = option(0.0, "What it multiplies them by.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window > self.margin:
            raise DittoError(f"window ({self.window}) cannot be larger than margin ({self.margin}).")


class NeuronStudy:
    """`examples` are real texts or prompts, and `logged` a log's looping answers.

    With no examples the model starts from nothing, as in the paper, or in a search of answers gets our requests.
    """

    def __init__(
        self,
        model: nn.Module,
        tokenizer: Any,
        config: NeuronConfig,
        examples: Sequence[Example] = (),
        seed: int = 0,
        logged: Sequence[Row] = (),
    ) -> None:
        NeuronSites(model, config.module)  # an unknown family fails now, and not after the search
        self._model, self._examples, self._seed, self._logged = model, examples, seed, logged
        self._ends = end_ids(model, tokenizer)
        self._vocabulary = vocabulary = Vocabulary(tokenizer, self._ends)
        if config.answer_tokens and not examples and tokenizer.chat_template:
            examples = own_requests(vocabulary, config.max_candidates, seed)
        blank = Prompt([], tokenizer("")["input_ids"]) if is_seq2seq(model) else Prompt(start_prompt(model, vocabulary))
        self._prompts = evaluation_prompts(examples, vocabulary, config.max_candidates, config.margin, 1) or [blank]
        room = position_limit(base_of(model).config) - max(len(prompt.tokens) for prompt in self._prompts) - 2
        self._config = replace(
            config,
            greedy_tokens=max(min(config.greedy_tokens, room - config.sampled_tokens), 1),
            answer_tokens=config.answer_tokens and max(min(config.answer_tokens, room), 1),
        )

    def search(self) -> Found:
        if not self._config.answer_tokens:
            return find_texts(self._model, self._prompts, self._ends, self._config, self._seed)
        generator = LocalGenerator(self._model, self._vocabulary, self._ends)
        return find_answers(generator, self._prompts, self._logged, self._config)

    def effects(self, found: Found) -> list[Tensor]:
        """For each layer, (neurons,)."""
        return mean_effects(self._model, found.looping[: self._scored(found)], self._config.window, self._config.module)

    def neurons_to_edit(self, found: Found) -> list[Json]:
        if self._config.module:
            raise DittoError("An edit needs neurons that ditto finds by itself. Leave out module.")
        if not found.looping:
            return []
        rank_by = self._config.rank_by
        scores = self.traces(found).deltas if rank_by == "delta" else self.effects(found)
        return highest(scores, self._config.edit_count, rank_by)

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
        """Scores, heads and the interventions. With no looping text, the list of neurons is empty."""
        config, scored = self._config, self._scored(found)
        result: Json = {"texts": scored, "candidates": found.candidates, "neurons": []}
        if not scored:
            return result
        traces = self.traces(found)
        heads = head_scores(self._model, found.looping[: min(scored, _MOST_TEXTS_FOR_HEADS)], config.window)
        result |= {**self.summary(traces), "heads": count_heads(heads), "interventions": {}}
        examples = self._perplexity_examples(found)
        experiments = Experiments(
            self._model, self._vocabulary, self._ends, config, examples, config.module, self._seed
        )
        scores = traces.deltas if config.rank_by == "delta" else self.effects(found)
        with onednn_layers(self._model):
            for kind in config.changes if config.counts else ():
                if texts := found.clean if kind == "activate" else found.looping[scored:]:
                    result["interventions"][kind] = experiments.run(kind, texts, scores, config.counts)
        return result

    def _scored(self, found: Found) -> int:
        """How many texts score the neurons; the others stay unseen. A short supply is shared in proportion."""
        config = self._config
        return ceil(len(found.looping) * config.texts / (config.texts + config.intervention_texts))

    def _perplexity_examples(self, found: Found) -> Sequence[Example]:
        """The data's texts, or else the model's own healthy answers, or else ours."""
        answers = (
            Example(text.tokens, [index >= text.start for index in range(len(text.tokens))], text.source)
            for text in found.clean
            if self._config.answer_tokens
        )
        examples = [example for example in self._examples if any(example.learned)] or list(answers)
        texts = (" ".join(STORY[start : start + 4]) for start in range(0, len(STORY), 4))
        limit = position_limit(base_of(self._model).config)
        rows = ((self._vocabulary.opening + self._vocabulary.encode(text))[:limit] for text in texts)
        return examples[:_PERPLEXITY_ROWS] or [Example.plain(row) for row in rows]


def find_repetition_neurons(
    model: nn.Module, tokenizer: Any, config: NeuronConfig | None = None, *, prompts: Prompts = (), seed: int = 0
) -> Json:
    """What `ditto neurons --json` prints.

    `prompts` are texts whose beginnings the model continues, or conversations that it answers. With `answer_tokens`,
    an answer in a conversation that loops is used as it stands.
    """
    study = study_of(model, tokenizer, config or NeuronConfig(), prompts, seed)
    return study.report(study.search())


def study_of(model: nn.Module, tokenizer: Any, config: NeuronConfig, prompts: Prompts, seed: int) -> NeuronStudy:
    limit, notes = position_limit(base_of(model).config), EncodingNotes()
    conversations = [prompt for prompt in prompts if isinstance(prompt, list | tuple)]
    if not conversations:
        examples = examples_of_texts(cast(Sequence[str], prompts), tokenizer, limit, is_seq2seq(model))
    elif len(conversations) == len(prompts) and not is_seq2seq(model):
        encoder = ConversationEncoder(Vocabulary(tokenizer, end_ids(model, tokenizer)), limit, limit)
        documents = (Document(messages=tuple(messages)) for messages in conversations)
        examples = [example for document in documents if (example := encoder.example(document, notes))]
    else:
        raise DittoError("prompts must be all strings or, for a causal model, all lists of messages.")
    return NeuronStudy(model, tokenizer, config, examples, seed, notes.loops)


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

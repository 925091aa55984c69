"""Following the repetition neurons through training, with any Trainer."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from ditto import storage
from ditto.data.examples import Example, Row
from ditto.metrics.scoring import scalars
from ditto.neurons.looping_texts import Found
from ditto.neurons.study import NeuronConfig, NeuronStudy, Prompts, compare_neurons, study_of
from ditto.storage import Json
from ditto.training.reporters import report
from ditto.training.tokenizer import require_tokenizer
from ditto.training.undisturbed import random_state_kept

logger = logging.getLogger(__name__)

FILE_NAME = "neurons.json"


class RepetitionNeuronCallback(TrainerCallback):
    """Measures Δ_n before and after training on one fixed set of looping texts, since a cured model writes none.

    `.result`, also saved as neurons.json in the output folder, holds "before", "after", their "change" and its
    "history". A resumed run reads that file.

    Args:
        config: how many texts to look for, and how to score them.
        prompts: texts or conversations, as for `find_repetition_neurons`.
        each_evaluation: also measure at each of the trainer's evaluations.
    """

    def __init__(
        self, config: NeuronConfig | None = None, *, prompts: Prompts = (), each_evaluation: bool = False
    ) -> None:
        self.result: Json = {}
        self._config = replace(config or NeuronConfig(), intervention_texts=0)
        self._prompts, self._each_evaluation = prompts, each_evaluation
        self._study: NeuronStudy | None = None
        self._has_begun = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        # A command calls this ahead of the trainer where it changes the model before the first update.
        if self._has_begun and not state.global_step:
            return
        self._has_begun = True
        model, path = context["model"], Path(args.output_dir) / FILE_NAME
        with random_state_kept():
            tokenizer = require_tokenizer(model, context.get("processing_class"))
            self._study = study = self._make_study(model, tokenizer, args.seed)
            if state.global_step and path.exists():
                self.result = storage.load(path)
                self.result["history"] = [
                    entry for entry in self.result["history"] if entry["step"] <= state.global_step
                ]
                return
            if state.global_step:
                logger.warning("%s is missing, so the neurons' 'before' is update %d.", path, state.global_step)
            found = study.search()
            self.result = {"texts": found.to_json(), "history": []}
            if found.looping:
                self.result["before"] = study.summary(study.traces(found))
        self._save(args, state)

    def on_evaluate(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        if self._each_evaluation:
            self._measure(args, state)

    def on_train_end(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        self._has_begun = False
        self._measure(args, state)

    def _make_study(self, model: Any, tokenizer: Any, seed: int) -> NeuronStudy:
        return study_of(model, tokenizer, self._config, self._prompts, seed)

    def _measure(self, args: Any, state: Any) -> None:
        if self._study is None or "before" not in self.result:
            return
        with random_state_kept():
            traces = self._study.traces(Found.from_json(self.result["texts"]))
        before, step = self.result["before"], state.global_step
        after = {**self._study.summary(traces), "original_traces": traces.of(before["traces"])}
        change = compare_neurons(before, after)
        earlier = [entry for entry in self.result["history"] if entry["step"] < step]
        self.result |= {"after": after, "change": change, "history": [*earlier, {"step": step, **change}]}
        self._save(args, state)
        measures = {f"neurons_{name}": value for name, value in scalars(change).items()}
        state.log_history.append({**measures, "step": step})
        report(args, state, measures)
        if "wandb" in args.report_to and state.is_world_process_zero:
            from ditto.report.figures import neuron_change_figures
            from ditto.report.wandb_log import log_figures

            with random_state_kept():
                log_figures("neurons", neuron_change_figures(self.result), scalars(change), step)

    def _save(self, args: Any, state: Any) -> None:
        if state.is_world_process_zero:
            storage.save(Path(args.output_dir) / FILE_NAME, self.result)


class TokenisedNeuronCallback(RepetitionNeuronCallback):
    """For the commands, whose prompts and logged loops are tokens already."""

    def __init__(self, config: NeuronConfig, examples: Sequence[Example], logged: Sequence[Row]) -> None:
        super().__init__(config)
        self._examples, self._logged = examples, logged

    def _make_study(self, model: Any, tokenizer: Any, seed: int) -> NeuronStudy:
        return NeuronStudy(model, tokenizer, self._config, self._examples, seed, self._logged)

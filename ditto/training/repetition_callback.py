"""Measuring repetition and harm during training, with any Trainer."""

import logging
from collections.abc import Sequence
from itertools import islice
from typing import Any

from torch import nn
from transformers import TrainerCallback

from ditto import ranks
from ditto.data.examples import Example, examples_in_batch, examples_of_texts
from ditto.data.vocabulary import Vocabulary
from ditto.errors import DittoError
from ditto.evaluation.config import EvaluationConfig, default_new_tokens
from ditto.evaluation.evaluator import Evaluator
from ditto.evaluation.verdict import harms
from ditto.generation.own_text import own_requests, sample_own_text
from ditto.metrics.scoring import scalars
from ditto.models.reference import ReferenceModel
from ditto.models.structure import base_of, end_ids, is_seq2seq, position_limit
from ditto.storage import Json
from ditto.training.reporters import report
from ditto.training.tokenizer import require_tokenizer
from ditto.training.undisturbed import random_state_kept

logger = logging.getLogger(__name__)

# More than any loop rate plus any Rep-4, so that a harmless checkpoint always wins.
_COST_OF_A_HARM = 2


class RepetitionCallback(TrainerCallback):
    """Adds `eval_loop_rate`, `eval_rep_4`, the harm checks and more to each of the trainer's evaluations.

    `eval_harms` counts the measures that are materially worse than before training, and `eval_ditto_score` is
    loop rate + Rep-4 + 2 × harms. Any of them serves as `metric_for_best_model`, with `greater_is_better=False`
    where lower is better. The latest full result, with its samples, is in `.result`.

    Args:
        texts: what prompts are cut from. By default the trainer's evaluation data, or the model's own text if the
            first measurement comes before any evaluation.
        config: how to decode, and on how many prompts.
        every: also measure every so many updates. A run with no evaluation is measured at its end.
    """

    def __init__(
        self, texts: Sequence[str] = (), config: EvaluationConfig | None = None, *, every: int | None = None
    ) -> None:
        if every is not None and every < 1:
            raise DittoError(f"every must be at least 1, not {every}.")
        self.result: Json | None = None
        self._texts, self._config, self._every = texts, config, every
        self._evaluator: Evaluator | None = None
        self._original: ReferenceModel | None = None
        self._baseline: Json | None = None
        self._measured_step: int | None = None

    @classmethod
    def sharing(cls, evaluator: Evaluator, original: ReferenceModel | None) -> "RepetitionCallback":
        """For a caller that has both already, which spares a second copy of the model."""
        callback = cls(config=evaluator.config)
        callback._evaluator, callback._original = evaluator, original
        return callback

    def on_init_end(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        # Before a resume can load later weights.
        with random_state_kept():
            self._original = self._original or ReferenceModel(context["model"])

    def on_train_begin(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        self.on_init_end(args, state, control, **context)
        self._measured_step = None

    def on_log(self, args: Any, state: Any, control: Any, logs: Json, **context: Any) -> None:
        # An evaluation's metrics are logged before any `on_evaluate` sees them, so early stopping finds ours
        # wherever it stands among the callbacks.
        timings = [key for key in logs if key.startswith("eval") and key.endswith("_runtime")]
        for prefix in (key.removesuffix("_runtime") for key in timings):
            metrics = {f"{prefix}_{name}": value for name, value in self._measure(args, state, context).items()}
            added = {name: value for name, value in metrics.items() if name not in logs}
            logs.update(added)
            state.log_history[-1].update(added)
            report(args, state, added)

    def on_step_end(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        if self._every and state.global_step % self._every == 0:
            self._record(args, state, context)

    def on_train_end(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        if args.eval_strategy == "no" and self._measured_step != state.global_step:
            self._record(args, state, context)
        # The best checkpoint may have been loaded, under the same step.
        self._measured_step = None

    def _record(self, args: Any, state: Any, context: Json) -> None:
        metrics = {f"eval_{name}": value for name, value in self._measure(args, state, context).items()}
        state.log_history.append({**metrics, "step": state.global_step})
        report(args, state, metrics)
        logger.info(
            "Update %d: loop rate %.2f, Rep-4 %.2f", state.global_step, metrics["eval_loop_rate"], metrics["eval_rep_4"]
        )

    def _measure(self, args: Any, state: Any, context: Json) -> dict[str, float]:
        if self.result is None or self._measured_step != state.global_step:
            with random_state_kept():
                self.result = self._evaluate(args, context)
            self._measured_step = state.global_step
            if "wandb" in args.report_to and state.is_world_process_zero:
                from ditto.report.wandb_log import log_evaluation

                log_evaluation(self.result, state.global_step)
        return scalars(self.result)

    def _evaluate(self, args: Any, context: Json) -> Json:
        self._original = self._original or ReferenceModel(context["model"])
        with self._original() as original:
            self._evaluator = self._evaluator or self._make_evaluator(original, args.seed, context)
            self._baseline = self._baseline or self._evaluator.measure(original)
        result = self._evaluator.measure(context["model"], self._original, self._baseline)
        count = len(harms(self._baseline, result))
        return {
            **result,
            "harms": count,
            "ditto_score": result["loop_rate"] + result["rep_4"] + _COST_OF_A_HARM * count,
        }

    def _make_evaluator(self, model: nn.Module, seed: int, context: Json) -> Evaluator:
        tokenizer = require_tokenizer(model, context.get("processing_class"))
        ends, limit = end_ids(model, tokenizer), position_limit(base_of(model).config)
        is_chat, prefix = bool(tokenizer.chat_template) and not is_seq2seq(model), EvaluationConfig.prefix_tokens
        config = self._config or EvaluationConfig(
            new_tokens=default_new_tokens(is_chat, is_seq2seq(model), limit, prefix)
        )
        vocabulary, count = Vocabulary(tokenizer, ends), max(config.prompts, config.perplexity_rows)
        examples = examples_of_texts(self._texts, tokenizer, limit, is_seq2seq(model))
        examples = examples or _first_examples(context.get("eval_dataloader"), count, is_seq2seq(model))
        if examples:
            return Evaluator(vocabulary, ends, examples, config, seed=seed, split="validation")
        if is_chat:
            own = own_requests(vocabulary, count, (seed, "callback"))
        else:
            own = sample_own_text(model, vocabulary, ends, count, min(config.row_length, limit), (seed, "callback"))
        return Evaluator(vocabulary, ends, own, config, human=False, seed=seed, split="validation")


def _first_examples(loader: Any, count: int, seq2seq: bool) -> list[Example]:
    """Read from the data set, since a loader gives each rank other rows."""
    if loader is None:
        return []
    batches = (loader.collate_fn([row]) for row in islice(loader.dataset, count))
    examples = [
        example
        for batch in batches
        for example in examples_in_batch({"labels": batch["input_ids"], **batch}, seq2seq, keep_prompts=True)
    ]
    return ranks.gather(examples)[0]

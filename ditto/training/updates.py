"""What the three trainers share: choosing each update's rows, and scaling their losses."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from accelerate import DistributedType
from torch import Tensor, nn
from transformers import Trainer, TrainerState
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import get_last_checkpoint

from ditto import ranks
from ditto.data.examples import Row
from ditto.errors import DittoError
from ditto.models.chunked_loss import chunk_rows
from ditto.models.layers import fuse_activations, keep_differentiable
from ditto.models.logprobs import Batch, batch_of_labels
from ditto.models.reference import ReferenceModel
from ditto.models.structure import base_of, pad_id
from ditto.recipe.build import build_recipe
from ditto.recipe.config import DittoConfig
from ditto.recipe.running_means import RunningMeans
from ditto.recipe.stream import Memory, Stream, Update, has_penalised, needs_reference
from ditto.recipe.stream_loss import StreamLoss
from ditto.recipe.terms.cross_entropy import CrossEntropy
from ditto.training import engines, preflight
from ditto.training.planner import Planner, rows_of
from ditto.training.saved_state import load_state, save_state
from ditto.training.tokenizer import find_tokenizer, require_tokenizer

logger = logging.getLogger(__name__)

_WORK_KEY = "ditto_work"
_STATE_KEY = "ditto"

_Base = Trainer if TYPE_CHECKING else object


@dataclass
class _Work:
    """One stream's part of a micro-batch. `total_tokens` and `has_rows` are of the whole update, on all ranks."""

    stream: Stream
    rows: Sequence[Row] | Batch
    total_tokens: int
    has_rows: bool


class DittoUpdates(_Base):  # type: ignore[valid-type,misc]
    """Mix this in before a `Trainer` class."""

    loss_is_scaled_for_ga = True
    # For the commands: a log's looping answers, a server's answers, and another place for the mined rows.
    logged_loops: Sequence[Row] = ()
    served_answers: Sequence[Row] = ()
    mined_folder: Path | None = None

    def __init__(self, *args: Any, ditto_config: DittoConfig | None = None, **kwargs: Any) -> None:
        if not isinstance(ditto_config, DittoConfig | None):
            raise DittoError(f"ditto_config must be a DittoConfig, not {type(ditto_config).__name__}.")
        self.ditto_config = ditto_config or DittoConfig()
        super().__init__(*args, **kwargs)
        engines.check_placement(self.model, self.accelerator)
        look_up = require_tokenizer if self.ditto_config.penalises else find_tokenizer
        self._ditto_tokenizer = look_up(self.model, self.processing_class, self.data_collator)
        if self._ditto_tokenizer is not None:
            preflight.check_end_tokens(self.model, self._ditto_tokenizer)
        self._recipe = self.build_recipe(self.ditto_config)
        self._means = RunningMeans()
        self._planner: Planner | None = None
        self._planned_run: TrainerState | None = None
        # Taken now, since resuming loads later weights into the model.
        self._adopt(self.model)

    def create_accelerator_and_postprocess(self) -> None:
        if not getattr(self.model, "hf_device_map", None):
            engines.avoid_data_parallel(self.args)
        super().create_accelerator_and_postprocess()

    def build_recipe(self, config: DittoConfig) -> list[Stream]:
        """A subclass can try out other streams here."""
        return build_recipe(config)

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        """A resumed run goes on with the recipe that it began with, whatever the defaults are by now."""
        folder = get_last_checkpoint(self.args.output_dir) if resume_from_checkpoint is True else resume_from_checkpoint
        if folder and (path := Path(folder) / TRAINER_STATE_NAME).exists():
            saved = TrainerState.load_from_json(str(path)).stateful_callbacks.get(_STATE_KEY)
            self.ditto_config = load_state(saved, self.ditto_config)[0] if saved else self.ditto_config
            if (recipe := self.build_recipe(self.ditto_config)) != self._recipe:
                logger.warning("The checkpoint began with another recipe than today's, and goes on with that.")
                self._recipe = recipe
                if self.ditto_reference is None:
                    self._adopt(self.model)
        output = super().train(resume_from_checkpoint, *args, **kwargs)
        if self.ditto_config.penalises and not has_penalised(self._recipe, self.state.log_history) and not folder:
            logger.warning(
                "Nothing was penalised, since no row of this run was stuck in a repeat. If the model does loop, give "
                "prompts on which it does, or let it write longer answers (answer_tokens)."
            )
        return output

    def call_model_init(self, trial: Any = None) -> nn.Module:
        model: nn.Module = super().call_model_init(trial)
        self._adopt(model)
        return model

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device
    ) -> tuple[list[Any], None]:
        """Runs once per update, which makes it the place to plan that update and count its tokens."""
        # The parent would add an update to a run that is resumed from its last one.
        if self.state.global_step >= self.state.max_steps:
            return [], None
        batches = [self._prepare_inputs(batch) for _, batch in zip(range(num_batches), epoch_iterator, strict=False)]
        if not batches:
            return [], None
        if missing := {"input_ids", "labels"} - batches[0].keys():
            raise DittoError(f"The batches have no {' or '.join(sorted(missing))}. Use a collator that makes them.")
        if self._planned_run is not self.state:
            preflight.check_token_ids(self.model, batches)
            self._begin_run(batches)
        step, steps = self.state.global_step, self.state.max_steps
        update = self._planner.begin_update(batches, step, steps) if self._planner else None
        streams: list[list[_Work]] = []
        has_rows = False
        for stream in self._streams_of_this_update():
            if has_rows or not stream.accompanies:
                work = self._work_of(stream, batches, update)
                has_rows = work[0].has_rows
                streams.append(work)
        return [{**batch, _WORK_KEY: work} for batch, *work in zip(batches, *streams, strict=True)], None

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if _WORK_KEY not in inputs:
            return super().compute_loss(
                model, inputs, return_outputs=return_outputs, num_items_in_batch=num_items_in_batch
            )
        # Every rank must call a wrapped model equally often, so there a stream runs if any rank has rows for it.
        running = [work for work in inputs[_WORK_KEY] if work.has_rows and (work.rows or ranks.world_size() > 1)]
        *earlier, last = running or inputs[_WORK_KEY][-1:]
        losses = [self._backward_at_once(self._scaled_loss(model, inputs, work)) for work in earlier]
        loss = torch.stack([*losses, self._scaled_loss(model, inputs, last)]).sum()
        if ranks.any_rank(not torch.isfinite(loss), loss.device):
            raise FloatingPointError(
                f"The loss is not finite at update {self.state.global_step + 1}, so training stopped. "
                "Lower the learning rate, or use bf16 or float32 in place of fp16."
            )
        return (loss, None) if return_outputs else loss

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if "loss" in logs or "train_loss" in logs:
            logs.update(self._means.drain())
            if self._planner:
                logs.update({"skipped_rows": 0, **self._planner.memory.counts})
        super().log(logs, *args, **kwargs)

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        # Inside the trainer's state, so that it is saved with it or not at all.
        if self._planner:
            self.state.stateful_callbacks[_STATE_KEY] = save_state(self.ditto_config, self._planner.memory)
        super()._save_checkpoint(*args, **kwargs)

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        # A tied weight is saved under its first name only, and the parent would report the other as missing.
        tied = dict(self.model.named_parameters(remove_duplicate=False)).keys() - dict(self.model.named_parameters())
        missing = [key for key in load_result.missing_keys if key not in tied]
        super()._issue_warnings_after_load(load_result._replace(missing_keys=missing))

    def _adopt(self, model: nn.Module) -> None:
        fuse_activations(model)
        keep_differentiable(model)
        self.ditto_reference = (
            ReferenceModel(model, lambda: self.accelerator.autocast()) if needs_reference(self._recipe) else None
        )

    def _begin_run(self, batches: list[Any]) -> None:
        self._planned_run = self.state
        if len(self._recipe) > 1:
            engines.check_checkpointing(self.model, self.accelerator)
        if self._ditto_tokenizer is not None and ranks.is_main():
            preflight.check_first_batches(self.model, self._ditto_tokenizer, batches)
        memory = Memory(queues={"logged": list(self.logged_loops), "served": list(self.served_answers)})
        if saved := self.state.stateful_callbacks.get(_STATE_KEY):
            _, memory = load_state(saved, self.ditto_config)
        if any(stream.sources for stream in self._recipe):
            self._planner = Planner(
                model=self.model,
                tokenizer=self._ditto_tokenizer,
                seed=self.args.seed,
                memory=memory,
                keep_prompts=self.ditto_config.mines_long_answers or not self.ditto_config.learn_data,
                loader=self.callback_handler.train_dataloader,
                folder=self.mined_folder or Path(self.args.output_dir) / "mined",
            )
        ends = self._planner.ends if self._planner else ()
        self._stream_loss = StreamLoss(self.ditto_reference, ends, self._means, memory.usage)

    def _streams_of_this_update(self) -> list[Stream]:
        step, config = self.state.global_step, self.ditto_config
        is_penalty_update = config.penalty_updates(step + 1) > config.penalty_updates(step)
        return [stream for stream in self._recipe if stream.takes_part(is_penalty_update)]

    def _work_of(self, stream: Stream, batches: list[Any], update: Update | None) -> list[_Work]:
        """The stream's part of each micro-batch."""
        parts: Sequence[Sequence[Row] | Batch]
        if update and stream.sources:
            parts = rows = rows_of(stream, update)
            tokens = sum(map(stream.count_tokens, rows))
            has_rows = any(rows)
        else:
            # Until the cure begins, a fine-tune draws the same dropout masks as it would under `Trainer`.
            trim = update is not None and not self.ditto_config.mines_long_answers
            parts = data = [batch_of_labels(self.model, batch, trim=trim) for batch in batches]
            tokens = sum(int(batch.scored.sum()) for batch in data)
            has_rows = tokens > 0
        counts, flags = zip(*ranks.gather((tokens, has_rows)), strict=True)
        return [_Work(stream, part, sum(counts), any(flags)) for part in parts]

    def _scaled_loss(self, model: nn.Module, inputs: dict[str, Any], work: _Work) -> Tensor:
        """The micro-batch's part of the stream's mean loss, as a scalar."""
        term, *other_terms = work.stream.terms
        # The engines average gradients over the ranks, and the count spans the ranks already.
        tokens_per_rank = max(work.total_tokens, 1) / ranks.world_size()
        if (
            isinstance(data := work.rows, Batch)
            and isinstance(term, CrossEntropy)
            and (self._has_own_data_loss() or self._is_small(data))
        ):
            own = self._own_data_loss(model, inputs, data) * (term.weight * int(data.scored.sum()) / tokens_per_rank)
            if not other_terms:
                return own
            return own + self._stream_loss(model, replace(work.stream, terms=other_terms), data) / tokens_per_rank
        total = self._stream_loss(model, work.stream, work.rows or [Row([pad_id(model)] * 2, start=2)])
        return total * (1 / tokens_per_rank)

    def _backward_at_once(self, loss: Tensor) -> Tensor:
        """Frees a stream's activations before the next one runs. Engines that act on a backward pass get one."""
        if self.accelerator.distributed_type != DistributedType.NO or "lomo" in self.args.optim:
            return loss
        self.accelerator.backward(loss)
        return loss.detach()

    def _has_own_data_loss(self) -> bool:
        """Whether the user's settings ask for more than plain MLE on their data."""
        return bool(
            self.label_smoother
            or self.compute_loss_func
            or getattr(self.args, "loss_type", "nll") != "nll"
            or getattr(base_of(self.model).config.get_text_config(), "output_router_logits", False)
        )

    def _is_small(self, data: Batch) -> bool:
        """Chunks save nothing on so few logits, and by the parent's loss a fine-tune is `Trainer`'s bit for bit."""
        tokens, words = data.targets.numel(), base_of(self.model).config.get_text_config().vocab_size
        is_default = self.ditto_config.mines_long_answers and self.ditto_config.penalises
        return (
            is_default and ranks.world_size() == 1 and bool(data.scored.any()) and chunk_rows(tokens, words) == tokens
        )

    def _own_data_loss(self, model: nn.Module, inputs: dict[str, Any], data: Batch) -> Tensor:
        """The parent's loss, as a mean over the micro-batch's tokens."""
        batch = {key: value for key, value in inputs.items() if key != _WORK_KEY}
        if "decoder_input_ids" in data.inputs:
            batch["decoder_input_ids"] = data.inputs["decoder_input_ids"]
        # Models disagree about `num_items_in_batch`. Without it they all return the micro-batch's mean.
        mine = data.scored.sum()
        mean = super().compute_loss(model, batch, num_items_in_batch=mine if self.compute_loss_func else None)
        if self.compute_loss_func and self.args.average_tokens_across_devices:
            mean = mean / ranks.world_size()
        self._means.add("mle_loss", mean * mine, count=mine)
        return torch.as_tensor(mean)

"""What the three trainers share: choosing each update's rows, and scaling their losses."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from transformers import Trainer, TrainerState

from ditto import ranks
from ditto.data.examples import NO_COPY, Row
from ditto.errors import DittoError
from ditto.models.layers import fuse_activations
from ditto.models.logprobs import Batch, batch_of_labels
from ditto.models.original import Original
from ditto.models.structure import base_of, pad_id
from ditto.training import preflight
from ditto.training.config import DittoConfig
from ditto.training.losses import Losses
from ditto.training.planner import Plan, Planner
from ditto.training.tally import Tally
from ditto.training.tokenizer import find_tokenizer, require_tokenizer

_WORK_KEY = "ditto_work"
_STATE_KEY = "ditto"

_Base = Trainer if TYPE_CHECKING else object


@dataclass
class _Work:
    """A micro-batch's rows, with the number of tokens of each kind in the whole update on all ranks."""

    plan: Plan
    data: Batch
    counts: Counter[str]


class DittoUpdates(_Base):  # type: ignore[valid-type,misc]
    """Mix this in before a `Trainer` class."""

    loss_is_scaled_for_ga = True

    def __init__(self, *args: Any, ditto_config: DittoConfig | None = None, **kwargs: Any) -> None:
        if not isinstance(ditto_config, DittoConfig | None):
            raise DittoError(f"ditto_config must be a DittoConfig, not {type(ditto_config).__name__}.")
        self.ditto_config = ditto_config or DittoConfig()
        super().__init__(*args, **kwargs)
        parallelism = getattr(self.accelerator, "parallelism_config", None)
        if parallelism and parallelism.non_data_parallel_size > 1:
            raise DittoError("Tensor, context and sequence parallelism are not supported. Use DDP, ZeRO or FSDP2.")
        look_up = require_tokenizer if self.ditto_config.penalises else find_tokenizer
        self._ditto_tokenizer = look_up(self.model, self.processing_class, self.data_collator)
        if self._ditto_tokenizer is not None:
            preflight.check_end_tokens(self.model, self._ditto_tokenizer)
        self._tally = Tally()
        self._planner: Planner | None = None
        self._planned_run: TrainerState | None = None
        # Taken now, since resuming loads later weights into the model.
        self._adopt(self.model)

    def call_model_init(self, trial: Any = None) -> nn.Module:
        model: nn.Module = super().call_model_init(trial)
        self._adopt(model)
        return model

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device
    ) -> tuple[list[Any], None]:
        """Runs once per update, which makes it the place to plan that update and count its tokens."""
        batches = [self._prepare_inputs(batch) for _, batch in zip(range(num_batches), epoch_iterator, strict=False)]
        if not batches:
            return [], None
        if missing := {"input_ids", "labels"} - batches[0].keys():
            raise DittoError(f"The batches have no {' or '.join(sorted(missing))}. Use a collator that makes them.")
        if self._planned_run is not self.state:
            self._begin_run(batches)
        plans = self._planner.plan(batches, self.state.global_step) if self._planner else [Plan(True) for _ in batches]
        data = [batch_of_labels(self.model, batch, trim=self.ditto_config.penalises) for batch in batches]
        counts = sum(ranks.gather(sum(map(self._count_tokens, plans, data), Counter[str]())), Counter[str]())
        work = (_Work(plan, batch, counts) for plan, batch in zip(plans, data, strict=True))
        return [{**batch, _WORK_KEY: item} for batch, item in zip(batches, work, strict=True)], None

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if _WORK_KEY not in inputs:
            return super().compute_loss(
                model, inputs, return_outputs=return_outputs, num_items_in_batch=num_items_in_batch
            )
        work, losses = inputs[_WORK_KEY], Losses(self.ditto_config, self.ditto_original, self._tally)
        plan, terms = work.plan, []

        def scaled(total: Tensor, kind: str) -> Tensor:
            # The engines average gradients over the ranks, and the counts span the ranks already.
            return total * (ranks.world_size() / max(work.counts[kind], 1))

        if plan.learns_data:
            own = self._has_own_data_loss()
            total = self._own_data_loss(model, inputs, work.data) if own else losses.on_data(model, work.data)
            terms.append(self.ditto_config.data_weight * scaled(total, "data"))
        # Every rank must call a wrapped model equally often, so one with no rows runs a row with no loss.
        for kind, rows, loss_of in (
            ("copy", plan.copy_rows, losses.on_copy_rows),
            ("penalty", plan.penalty_rows, losses.on_penalty_rows),
        ):
            if rows or (rows is not None and (ranks.world_size() > 1 or not terms)):
                terms.append(scaled(loss_of(model, rows or [Row([pad_id(model)] * 2, start=2)]), kind))
        loss = torch.stack(terms).sum()
        if ranks.any_rank(not torch.isfinite(loss), loss.device):
            raise FloatingPointError(
                f"The loss is not finite at update {self.state.global_step + 1}, so training stopped. "
                "Lower the learning rate, or use bf16 or float32 in place of fp16."
            )
        return (loss, None) if return_outputs else loss

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if "loss" in logs or "train_loss" in logs:
            logs.update(self._tally.drain())
            if self._planner:
                logs["skipped_rows"] = self._planner.skipped_rows
        super().log(logs, *args, **kwargs)

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        # Inside the trainer's state, so that it is saved with it or not at all.
        if self._planner:
            self.state.stateful_callbacks[_STATE_KEY] = self._planner.saved()
        super()._save_checkpoint(*args, **kwargs)

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        # A tied weight is saved under its first name only, and the parent would report the other as missing.
        tied = dict(self.model.named_parameters(remove_duplicate=False)).keys() - dict(self.model.named_parameters())
        missing = [key for key in load_result.missing_keys if key not in tied]
        super()._issue_warnings_after_load(load_result._replace(missing_keys=missing))

    def _adopt(self, model: nn.Module) -> None:
        fuse_activations(model)
        self.ditto_original = Original(model) if self.ditto_config.needs_original else None

    def _begin_run(self, batches: list[Any]) -> None:
        self._planned_run = self.state
        if self._ditto_tokenizer is not None and ranks.is_main():
            preflight.check_first_batches(self.model, self._ditto_tokenizer, batches)
        if self.ditto_config.penalises:
            saved = self.state.stateful_callbacks.get(_STATE_KEY)
            self._planner = Planner(self.model, self._ditto_tokenizer, self.ditto_config, self.args.seed, saved)

    def _count_tokens(self, plan: Plan, data: Batch) -> Counter[str]:
        penalty_rows = plan.penalty_rows or []
        # The paper averages over the repeats. With mined rows the average is over all tokens, so that the penalty
        # fades as the loops do.
        if self.ditto_config.mined_share:
            penalty = sum(len(row.tokens) - row.start for row in penalty_rows)
        else:
            penalty = sum(at != NO_COPY for row in penalty_rows for at in row.previous)
        copy = sum(len(row.tokens) - row.start for row in plan.copy_rows or [])
        return Counter(data=int(data.scored.sum()), penalty=penalty, copy=copy)

    def _has_own_data_loss(self) -> bool:
        """Whether the user's settings ask for more than plain MLE on their data."""
        config = self.ditto_config
        return (config.learn_data and config.method == "ditto") and bool(
            self.label_smoother
            or self.compute_loss_func
            or getattr(self.args, "loss_type", "nll") != "nll"
            or getattr(base_of(self.model).config.get_text_config(), "output_router_logits", False)
        )

    def _own_data_loss(self, model: nn.Module, inputs: dict[str, Any], data: Batch) -> Tensor:
        """The parent's loss, as a sum over the micro-batch's tokens."""
        batch = {key: value for key, value in inputs.items() if key != _WORK_KEY}
        if "decoder_input_ids" in data.inputs:
            batch["decoder_input_ids"] = data.inputs["decoder_input_ids"]
        # Models disagree about `num_items_in_batch`. Without it they all return the micro-batch's mean.
        mine = data.scored.sum()
        mean = super().compute_loss(model, batch, num_items_in_batch=mine if self.compute_loss_func else None)
        if self.compute_loss_func and self.args.average_tokens_across_devices:
            mean = mean / ranks.world_size()
        total: Tensor = mean * mine
        self._tally.add("mle_loss", total, count=mine)
        return total

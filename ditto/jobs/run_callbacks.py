"""What the commands add to a trainer: its bar, its candidates, its clock and its two ways to stop early."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from transformers import ProgressCallback, TrainerCallback

from ditto import ranks
from ditto.errors import Terminated
from ditto.signals import sigterm_handled
from ditto.storage import Json

_SECONDS_KEY = "ditto_seconds"


class QuietProgress(ProgressCallback):
    """The latest losses beside the bar, in place of a line for every log."""

    def on_log(self, args: Any, state: Any, control: Any, logs: Json, **_: Any) -> None:
        shown = {name: f"{value:.3g}" for name, value in logs.items() if name.endswith("_loss") and "eval" not in name}
        if shown and self.training_bar is not None:
            self.training_bar.set_postfix(shown)


class Candidates(TrainerCallback):
    """Makes every validated update, and the last one, a checkpoint that can be chosen as the best."""

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_evaluate |= state.global_step >= state.max_steps
        control.should_save |= control.should_evaluate


class StopWhenCured(TrainerCallback):
    """Where there is no data to learn, training on after a clean validation could only do harm."""

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Json, **_: Any) -> None:
        control.should_training_stop |= _is_cured(metrics)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # The run may have been cut off between that validation and the model's save.
        if any(map(_is_cured, state.log_history)):
            state.max_steps = state.global_step


def _is_cured(metrics: Json) -> bool:
    return metrics.get("eval_loop_rate") == 0 and not (metrics.get("eval_never_ends") or metrics.get("eval_harms"))


class Clock(TrainerCallback):
    """The seconds of training, those before a resume included."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._began = time.monotonic() - float(state.stateful_callbacks.get(_SECONDS_KEY, 0))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        state.stateful_callbacks[_SECONDS_KEY] = self.seconds

    on_evaluate = on_step_end

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began


class SaveOnSigterm(TrainerCallback):
    """While `listening`, SIGTERM lets the update finish and be saved, and then ends the run."""

    def __init__(self) -> None:
        self._was_signalled = self._is_ending = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        with sigterm_handled(lambda: setattr(self, "_was_signalled", True)):
            yield
        if self._was_signalled:
            raise Terminated

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._is_ending = ranks.any_rank(self._was_signalled, args.device)
        control.should_save |= self._is_ending

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._is_ending:
            raise Terminated

"""What the commands add to a trainer: its bar, its candidates, its clock and its ways to stop early."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from typing import Any

from transformers import ProgressCallback, TrainerCallback

from ditto import ranks
from ditto.errors import Terminated
from ditto.signals import sigterm_handled
from ditto.storage import Json

logger = logging.getLogger(__name__)

_SECONDS_KEY = "ditto_seconds"


class QuietProgress(ProgressCallback):
    """The time that the whole run has left and the latest losses beside the bar, in place of a line for every log.

    Args:
        seconds_after: how long the run is expected to go on after training.
    """

    def __init__(self, seconds_after: float) -> None:
        super().__init__()
        self._seconds_after = seconds_after

    def on_train_begin(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        super().on_train_begin(args, state, control, **context)
        self._began, self._first_step = time.monotonic(), state.global_step
        if self.training_bar is not None:
            self.training_bar.bar_format = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}{postfix}]"
            self.training_bar.set_description("Training")

    def on_step_end(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        # The mean over all updates, since one in many mines a round.
        per_update = (time.monotonic() - self._began) / (state.global_step - self._first_step)
        minutes = ceil((per_update * (state.max_steps - state.global_step) + self._seconds_after) / 60)
        if self.training_bar is not None:
            self.training_bar.set_description(f"Training, about {minutes} min left in all", refresh=False)
        super().on_step_end(args, state, control, **context)

    def on_log(self, args: Any, state: Any, control: Any, logs: Json, **_: Any) -> None:
        shown = {name: f"{value:.3g}" for name, value in logs.items() if name.endswith("_loss") and "eval" not in name}
        if shown and self.training_bar is not None:
            self.training_bar.set_postfix(shown)


class Candidates(TrainerCallback):
    """Makes every validated update, and the last one, a checkpoint that can be chosen as the best."""

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_evaluate |= control.should_training_stop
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

    # Of work that the command does before the trainer starts.
    seconds_before = 0.0

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._began = time.monotonic() - float(state.stateful_callbacks.get(_SECONDS_KEY, self.seconds_before))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        state.stateful_callbacks[_SECONDS_KEY] = self.seconds

    on_evaluate = on_step_end

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began


class StopOnTime(TrainerCallback):
    """Ends training after the first update at which the clock shows these minutes."""

    def __init__(self, clock: Clock, minutes: float) -> None:
        self._clock, self._minutes = clock, minutes

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        is_late = ranks.any_rank(self._clock.seconds >= 60 * self._minutes, args.device)
        if is_late and not control.should_training_stop:
            logger.warning("max_minutes ended training after %d of %d updates.", state.global_step, state.max_steps)
            control.should_training_stop = True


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

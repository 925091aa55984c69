"""Sending a callback's measures to TensorBoard and MLflow, whose own callbacks have run before it adds to a log."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def report(args: Any, state: Any, measures: Mapping[str, float]) -> None:
    """`measures` are named as in the trainer's log, such as eval_loop_rate."""
    if not state.is_world_process_zero:
        return
    if "tensorboard" in args.report_to:
        from torch.utils.tensorboard import SummaryWriter

        logs = Path(os.getenv("TENSORBOARD_LOGGING_DIR") or Path(args.output_dir) / "runs").expanduser()
        with SummaryWriter(str(logs / "ditto")) as writer:
            for name, value in measures.items():
                writer.add_scalar(name.replace("_", "/", 1), value, state.global_step)
    if "mlflow" in args.report_to:
        import mlflow

        # By the end of training, MLflow's callback has closed the run.
        if run := mlflow.last_active_run():
            mlflow.log_metrics(dict(measures), step=state.global_step, run_id=run.info.run_id)

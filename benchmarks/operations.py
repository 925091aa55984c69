"""Which operations take the time of the MLE update that `benchmarks.update` measures, on a CPU."""

import sys
from typing import Any

from torch.profiler import profile, schedule

from benchmarks.harness import print_table
from benchmarks.update import MODELS, Clock, prepare

SHOWN = 8


class Stepper(Clock):
    def __init__(self, profiler: profile) -> None:
        self.profiler = profiler

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.profiler.step()


def shares(name: str) -> list[list[str]]:
    profiler = profile(schedule=schedule(wait=0, warmup=1, active=1, repeat=1))
    trainer = prepare(name, "MLE update", 2, Stepper(profiler))
    with profiler:
        trainer.train()
    times = {event.key.removeprefix("aten::"): event.self_cpu_time_total for event in profiler.key_averages()}
    times["matrix products"] = sum(times.pop(key, 0) for key in ("mm", "addmm", "addmm_", "bmm"))
    slowest = sorted(times, key=times.__getitem__, reverse=True)[:SHOWN]
    return [[name.rpartition("/")[2], key, f"{times[key] / sum(times.values()):.0%}"] for key in slowest]


if __name__ == "__main__":
    print_table(["Model", "Operation", "Time"], [row for name in sys.argv[1:] or MODELS for row in shares(name)])

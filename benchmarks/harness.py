"""What the benchmarks share: fresh processes, peak memory, and a table that records the hardware."""

import multiprocessing
import platform
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import torch

from ditto.report.table import Table

T = TypeVar("T")


def in_fresh_process(work: Callable[..., T], *arguments: Any) -> T:
    """So that no measurement inherits another's memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


class AddedMemory:
    """The peak, in bytes, above what was in use when this was made. On a CPU it reads Linux's resident size."""

    def __init__(self) -> None:
        if torch.cuda.is_available():
            torch.cuda.reset_peak_memory_stats()
        else:
            Path("/proc/self/clear_refs").write_text("5")
        self._start = self._peak()

    def __call__(self) -> int:
        return self._peak() - self._start

    def _peak(self) -> int:
        if torch.cuda.is_available():
            return torch.cuda.max_memory_allocated()
        return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def print_table(header: list[str], rows: list[list[str]]) -> None:
    cpu = re.findall(r"model name\s+: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    cores = f"{cpu[0]}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    print(Table("", header, rows).markdown())
    print(f"{torch.cuda.get_device_name() if torch.cuda.is_available() else cores}; torch {torch.__version__}")

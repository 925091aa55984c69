"""Sharing work among the processes of a distributed run. With one process, each function does the plain thing."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from tqdm.auto import tqdm

T = TypeVar("T")
R = TypeVar("R")


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def is_main() -> bool:
    return rank() == 0


def barrier() -> None:
    if world_size() > 1:
        dist.barrier()


def gather(value: T) -> list[T]:
    """Every rank's value, in rank order."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value)
    return values


def any_rank(flag: bool, device: torch.device) -> bool:
    if world_size() == 1:
        return flag
    votes = torch.tensor(int(flag), device=device)
    dist.all_reduce(votes)
    return bool(votes)


def map_batches(
    work: Callable[[list[T]], Sequence[R]], items: Sequence[T], batch_size: int, description: str | None = None
) -> list[R]:
    """One result per item, on every rank, with the work split among the ranks.

    Each rank must pass the same items. A sharded model needs every rank to call it equally often, so a rank that
    runs out of items works on a spare one, whose result is dropped.
    """
    world = world_size()
    mine = list(items[rank() :: world])
    results: list[R] = []
    starts = range(0, ceil(len(items) / world), batch_size)
    for start in tqdm(starts, desc=description, leave=False, disable=description is None or not is_main()):
        batch = mine[start : start + batch_size]
        results.extend(work(batch or [items[0]])[: len(batch)])
    shares = gather(results)
    return [shares[index % world][index // world] for index in range(len(items))]

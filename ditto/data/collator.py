"""Padding examples into a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from ditto.data.examples import IGNORE

T = TypeVar("T", int, bool, float)


def pad(rows: Sequence[Sequence[T]], value: T, width: int | None = None, *, left: bool = False) -> Tensor:
    """(rows, width), filled up with `value`. The width is that of the longest row unless it is given."""
    width = max(map(len, rows)) if width is None else width
    padded = torch.full((len(rows), width), value)
    for line, row in zip(padded, rows, strict=True):
        start = width - len(row) if left else 0
        line[start : start + len(row)] = torch.tensor(row)
    return padded


def pad_inputs(rows: Sequence[Sequence[int]], pad_id: int, *, left: bool = False) -> dict[str, Tensor]:
    """`input_ids` and `attention_mask`, both (rows, longest row)."""
    return {
        "input_ids": pad(rows, pad_id, left=left),
        "attention_mask": pad([[1] * len(row) for row in rows], 0, left=left),
    }


@dataclass(frozen=True)
class Collator:
    """Masks by position and not by token, so that EOS is learned even where it is also the padding."""

    pad_id: int

    def __call__(self, rows: Sequence[Mapping[str, Sequence[int]]]) -> dict[str, Tensor]:
        """`input_ids`, `attention_mask` and `labels`, each (rows, longest row)."""
        labels = pad([row.get("labels", row["input_ids"]) for row in rows], IGNORE)
        return {**pad_inputs([row["input_ids"] for row in rows], self.pad_id), "labels": labels}

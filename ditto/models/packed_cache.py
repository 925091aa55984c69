"""Attention for a pass in which the new tokens of many rows stand in one sequence, without padding."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

_LEAST_CAPACITY = 512


@dataclass(frozen=True)
class Segment:
    """One row's part of a pass: its slot in the cache, and the positions of its new tokens."""

    slot: int
    positions: range


class PackedCache:
    """The keys and values of several rows, each in a slot of its own and written in place."""

    def __init__(self, layers: int, slots: int) -> None:
        self._layers, self._slots = layers, slots
        self._lengths = [0] * slots
        self._states: Tensor | None = None  # [layers, keys and values, slots, key heads, capacity, head size]

    def copy_prefix(self, source: int, target: int, length: int) -> None:
        """Start the row in slot `target` with the first `length` tokens of the row in slot `source`."""
        if self._states is not None and source != target:
            self._states[:, :, target, :, :length] = self._states[:, :, source, :, :length]
        self._lengths[target] = length

    def begin_pass(self, segments: Sequence[Segment]) -> None:
        """Say whose tokens the next forward pass holds. They replace whatever stood at or after their positions."""
        self._segments = segments
        self._sizes = [len(segment.positions) for segment in segments]
        self._token_slots = torch.tensor([segment.slot for segment in segments for _ in segment.positions])
        self.positions = torch.tensor([position for segment in segments for position in segment.positions])

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Store a layer's new keys and values, and let each row attend to its own.

        Args:
            query: [1, heads, tokens, head size].
            key, value: [1, key heads, tokens, head size].

        Returns:
            [1, tokens, heads, head size].
        """
        key_heads = key.shape[1]
        if layer == 0:
            self._prepare(value, group=query.shape[1] // key_heads)
        assert self._states is not None
        for states, new in zip(self._states[layer], (key, value), strict=True):
            states[self._token_slots, :, self.positions] = new[0].transpose(0, 1).to(states.dtype)
        # The heads that share a key head pose as more queries of one head, so the keys are read once and not repeated.
        grouped = query[0].transpose(0, 1).unflatten(1, (key_heads, -1)).to(value.dtype).contiguous()
        outputs = [
            _attend_row(queries, states[2 * layer], states[2 * layer + 1], mask, scale)
            for queries, states, mask in zip(grouped.split(self._sizes), self._row_states, self._masks, strict=True)
        ]
        return torch.cat(outputs).flatten(1, 2)[None]

    def _prepare(self, value: Tensor, group: int) -> None:
        """Once a pass: make room, and cut out each row's keys and values for every layer."""
        states = self._reserve(value, max(segment.positions.stop for segment in self._segments))
        self._row_states, self._masks = [], []
        for segment in self._segments:
            self._lengths[segment.slot] = length = segment.positions.stop
            self._row_states.append(states[:, :, segment.slot, None, :, :length].flatten(0, 1).unbind())
            self._masks.append(_causal_mask(segment.positions, group, value.dtype))

    def _reserve(self, value: Tensor, length: int) -> Tensor:
        old = self._states
        if old is not None and old.shape[-2] >= length:
            return old
        _, key_heads, _, head_size = value.shape
        capacity = max(_LEAST_CAPACITY, 2 * length)
        self._states = value.new_empty(self._layers, 2, self._slots, key_heads, capacity, head_size)
        if old is not None:
            # Slot by slot, since memory that is never written is never really taken.
            for slot, used in enumerate(self._lengths):
                self._states[:, :, slot, :, :used] = old[:, :, slot, :, :used]
        return self._states


def shared_length(first: list[int], second: list[int]) -> int:
    """How many first tokens two rows have in common, and so how many keys and values."""
    differences = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))


def _causal_mask(positions: range, group: int, dtype: torch.dtype) -> Tensor | None:
    """What to add to the scores [tokens × group, length]. A single token may see everything."""
    if len(positions) == 1:
        return None
    mask = torch.full((len(positions), positions.stop), -torch.inf, dtype=dtype).triu_(positions.start + 1)
    return mask.repeat_interleave(group, dim=0)


def _attend_row(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    """Queries and result: [tokens, key heads, group, head size]. Keys and values: [1, key heads, length, head size]."""
    if mask is None:
        return scaled_dot_product_attention(queries, keys, values, scale=scale)
    by_head = queries.transpose(0, 1).flatten(1, 2)[None]
    output = scaled_dot_product_attention(by_head, keys, values, mask, scale=scale)
    return torch.unflatten(output[0], 1, (len(queries), -1)).transpose(0, 1)

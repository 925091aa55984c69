"""Continuous batching: a finished answer gives its slot to the next prompt, and repeats are verified as drafts."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

from torch import nn

from ditto.generation.answers import Answer, Writer
from ditto.generation.drafts import draft
from ditto.models.packed_cache import PackedCache, Segment, shared_length
from ditto.models.packed_model import PackedForward, packed
from ditto.models.structure import base_of

# Tokens of prompts and drafts in one pass, beyond each row's one. It bounds the memory for activations and logits.
_EXTRA_TOKENS_PER_PASS = 512
# A pass this small waits for the weights to arrive from memory, so filling it with weak drafts costs next to nothing.
_FREE_TOKENS_PER_PASS = 12


@dataclass
class _Row:
    """An answer in a slot. The first `cached` of its tokens are in the cache; the next pass reads `unread + draft`."""

    answer: Answer
    slot: int
    cached: int
    unread: list[int] = field(default_factory=list)
    draft: list[int] = field(default_factory=list)

    @property
    def backlog(self) -> int:
        return len(self.answer.tokens) - self.cached

    @property
    def places(self) -> list[tuple[Answer, list[int]]]:
        """Where the next pass chooses a token: after the answer and each drafted token, once the prompt is all read."""
        count = len(self.draft) + 1 if len(self.unread) == self.backlog else 0
        return [(self.answer, self.draft[:length]) for length in range(count)]


def write_continuously(model: nn.Module, answers: Sequence[Answer], writer: Writer, batch_size: int) -> None:
    """Finish the answers, `batch_size` at a time. The model must be one that `can_pack`."""
    batch = _Batch(answers, writer, base_of(model).config.num_hidden_layers, batch_size)
    with packed(model) as forward:
        while rows := batch.refill():
            batch.plan(rows)
            batch.advance(rows, forward)


class _Batch:
    """The rows that are being written, their cache, and the answers that wait for a slot."""

    def __init__(self, answers: Sequence[Answer], writer: Writer, layers: int, size: int) -> None:
        self._waiting = deque(answers)
        self._writer = writer
        self._size = min(size, len(answers))
        self._cache = PackedCache(layers, self._size)
        # A finished row stays until its slot is needed, since a later prompt may begin as it does.
        self._by_slot: dict[int, _Row] = {}

    def refill(self) -> list[_Row]:
        """The unfinished rows, after giving free slots to as many prompts as the next pass can begin to read."""
        rows = [row for row in self._by_slot.values() if not row.answer.finish]
        free = sorted(set(range(self._size)) - {row.slot for row in rows})
        # The very first prompt is read alone, so that the others can take a shared system prompt from it.
        for slot in free if self._by_slot else free[:1]:
            if self._waiting and sum(row.backlog - 1 for row in rows) < _EXTRA_TOKENS_PER_PASS:
                rows.append(self._admit(self._waiting.popleft(), slot))
        return rows

    def plan(self, rows: list[_Row]) -> None:
        """Share out the next pass's tokens."""
        room = _EXTRA_TOKENS_PER_PASS
        free_per_row = (_FREE_TOKENS_PER_PASS - sum(row.backlog for row in rows)) // len(rows)
        for row in rows:
            row.unread = row.answer.tokens[row.cached : row.cached + 1 + room]
            room -= len(row.unread) - 1
            still_allowed = self._writer.decoding.new_tokens - row.answer.length - 1
            row.draft = draft(row.answer.tokens, free_per_row)[: min(room, still_allowed)]
            room -= len(row.draft)

    def advance(self, rows: list[_Row], forward: PackedForward) -> None:
        """One forward pass, and every token that it settles."""
        tokens: list[int] = []
        wanted: list[int] = []
        segments = []
        places = [row.places for row in rows]
        for row, row_places in zip(rows, places, strict=True):
            new = row.unread + row.draft
            tokens += new
            wanted += range(len(tokens) - len(row_places), len(tokens))
            segments.append(Segment(row.slot, range(row.cached, row.cached + len(new))))
        self._cache.begin_pass(segments)
        logits = forward(tokens, wanted, self._cache)
        chosen = iter(self._writer.choose(logits, [place for row_places in places for place in row_places]))
        for row, row_places in zip(rows, places, strict=True):
            self._accept(row, list(islice(chosen, len(row_places))))

    def _admit(self, answer: Answer, slot: int) -> _Row:
        # The last token is always read anew, for its logits.
        shared = {
            row.slot: shared_length(row.answer.tokens[: row.cached], answer.tokens[:-1])
            for row in self._by_slot.values()
        }
        source = max(shared, key=shared.__getitem__, default=slot)
        row = self._by_slot[slot] = _Row(answer, slot, cached=shared.get(source, 0))
        self._cache.copy_prefix(source, slot, row.cached)
        return row

    def _accept(self, row: _Row, chosen: list[int]) -> None:
        """Write the chosen tokens up to the first that departs from the draft; later ones followed a wrong guess."""
        row.cached += len(row.unread)
        for token, drafted in zip(chosen, [*row.draft, None], strict=False):
            self._writer.write(row.answer, token)
            if row.answer.finish or token != drafted:
                break
            row.cached += 1

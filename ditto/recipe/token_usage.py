"""How often the model writes each token, beside how often the data has it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ditto.data.examples import NO_COPY, Example, Row

# Added to both counts, so that a rare token is neither overused nor underused.
_PRIOR_COUNT = 10


@dataclass
class TokenUsage:
    """Counts over the whole run, by token id. They see a habit that no single text shows, such as a stock phrase."""

    mined: Counter[int] = field(default_factory=Counter)
    data: Counter[int] = field(default_factory=Counter)

    def count(self, rows: Iterable[Row], examples: Iterable[Example]) -> None:
        """Repeats that were written are left out: they have their own losses, and one loop would swamp the rest."""
        for row in rows:
            written = zip(row.tokens[row.start :], row.previous[row.start :], strict=True)
            self.mined.update(token for token, earlier in written if earlier == NO_COPY or row.tokens[earlier] != token)
        for example in examples:
            self.data.update(token for token, learned in zip(example.tokens, example.learned, strict=True) if learned)

    def overuse(self, ids: Tensor) -> Tensor:
        """For each id, the log of its count in mined text over that in as much of the data."""
        if not self.data:
            return torch.zeros_like(ids, dtype=torch.float32)
        distinct, places = ids.unique(return_inverse=True)
        counts = [(self.mined[token], self.data[token]) for token in distinct.tolist()]
        mined, data = torch.tensor(counts, dtype=torch.float32, device=ids.device).reshape(-1, 2).T
        expected = data * self.mined.total() / self.data.total()
        return torch.log((mined + _PRIOR_COUNT) / (expected + _PRIOR_COUNT))[places]

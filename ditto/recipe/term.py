"""What a loss term is, and what it sees of the tokens."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

Read = Literal["repeat", "topk", "times_written", "times_followed", "exit", "earlier", "has_followed"]


@dataclass(frozen=True)
class TokenFacts:
    """What is known of n scored tokens before the trained model runs. Nothing here has a gradient.

    k and m are 0 unless some term of the stream `reads` "topk" or "earlier".

    Attributes:
        target_ids: (n,) the token that the row has at each position.
        repeat_ids: (n,) the token that is penalised there, or the target where none is.
        is_repeat: (n,) whether a token is penalised there.
        repeats_a_repeat: (n,) whether its earlier occurrence was itself penalised, and written all the same.
        is_copied: (n,) whether the target is a repeat that is right.
        marks: (n,) for each name in the rows' `marks`. Read them with `mark`.
        exit_ids: (n,) the token that leaves the text: the row's mark "exit", or the reference's likeliest end token.
        ref_topk_ids: (n, k) the reference model's likeliest tokens, and among them the repeat or the exit if read.
        ref_topk: (n, k) their log-probabilities under the reference model.
        topk_is_end: (n, k) which of them end the text.
        times_written: (n, k) how often each stands earlier among the row's scored tokens.
        times_followed: (n, k) how often each came there after the token that it would come after now.
        overuse: (n, k) the log of how many times more often the model writes each than the data does.
        earlier_ids: (n, m) the distinct earlier targets of the example, padded.
        is_earlier: (n, m) which of those are no padding.
        has_followed: (n, m) which of them would repeat a bigram of the row.
    """

    target_ids: Tensor
    repeat_ids: Tensor
    is_repeat: Tensor
    repeats_a_repeat: Tensor
    is_copied: Tensor
    marks: dict[str, Tensor]
    exit_ids: Tensor
    ref_topk_ids: Tensor
    ref_topk: Tensor
    topk_is_end: Tensor
    times_written: Tensor
    times_followed: Tensor
    overuse: Tensor
    earlier_ids: Tensor
    is_earlier: Tensor
    has_followed: Tensor

    def mark(self, name: str) -> Tensor:
        """(n,): the rows' mark of that name, and 0 where a row has none."""
        return self.marks.get(name, torch.zeros_like(self.target_ids, dtype=torch.float32))

    def part(self, chunk: slice) -> dict[str, Any]:
        """The fields, for these tokens only."""
        tensors = {name: values[chunk] for name, values in vars(self).items() if name != "marks"}
        return {**tensors, "marks": {name: values[chunk] for name, values in self.marks.items()}}

    @property
    def topk_is_repeat(self) -> Tensor:
        """(n, k): which of the top-k tokens is the penalised one."""
        return (self.ref_topk_ids == self.repeat_ids[:, None]) & self.is_repeat[:, None]

    @property
    def earlier_is_target(self) -> Tensor:
        """(n, m): which of the earlier targets is the present one."""
        return (self.earlier_ids == self.target_ids[:, None]) & self.is_earlier


@dataclass(frozen=True)
class TokenLogprobs(TokenFacts):
    """The same tokens, with log-probabilities under the model in training.

    Attributes:
        target: (n,) of `target_ids`.
        repeat: (n,) of `repeat_ids`.
        previous: (n,) of the repeat at its earlier occurrence, detached. It has a meaning only where `is_repeat`.
        topk: (n, k) of `ref_topk_ids`.
        earlier: (n, m) of `earlier_ids`.
    """

    target: Tensor
    repeat: Tensor
    previous: Tensor
    topk: Tensor
    earlier: Tensor


@dataclass(frozen=True)
class LossTerm(ABC):
    """One loss. Its stream adds `weight` times the sum of what it returns, and logs the mean as `<name>_loss`.

    Attributes:
        reads: what it needs besides the targets. Each costs time, and "topk" a reference model.
        is_penalty: it works against repeats, where other terms learn or hold.
        only_repeats: it looks at no other token, so a stream of such terms does not score the others.
        statistic_keys: the keys that `statistics` returns.
    """

    weight: float

    name: ClassVar[str]
    reads: ClassVar[tuple[Read, ...]] = ()
    is_penalty: ClassVar[bool] = False
    only_repeats: ClassVar[bool] = False
    statistic_keys: ClassVar[tuple[str, ...]] = ()

    @property
    def needs_reference(self) -> bool:
        return "topk" in self.reads

    @property
    def log_keys(self) -> tuple[str, ...]:
        return (f"{self.name}_loss", *self.statistic_keys)

    @abstractmethod
    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        """From n tokens, the losses of those that the term applies to: (n,) or fewer."""

    def statistics(self, tokens: TokenLogprobs) -> dict[str, tuple[Tensor, Tensor | int]]:
        """More means for the log, each as the values to sum and the count to divide by."""
        return {}

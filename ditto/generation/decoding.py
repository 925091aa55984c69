"""Ways to choose the next token, and the decoding-time fixes for repetition."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from random import Random
from typing import Literal

import torch
from torch import Tensor

from ditto.data.vocabulary import Vocabulary
from ditto.errors import DittoError
from ditto.options import Options, option

Strategy = Literal["greedy", "beam", "top-k", "top-p"]

_DRY_BREAKERS = frozenset('\n:"*')
_DRY_LONGEST_MATCH = 50
_NUCLEUS_FIRST_LOOK = 2048


@dataclass(frozen=True, kw_only=True)
class Decoding(Options):
    decoding: Strategy = option("greedy", "How each token is chosen.")
    temperature: float | None = option(
        None, "Sample at this temperature; 0 is greedy. Unset, only top-k and top-p sample, at 1.", low=0
    )
    top_k: int = option(50, "k for top-k sampling.", low=1)
    top_p: float = option(0.9, "p for top-p sampling.", low=0, high=1)
    num_beams: int = option(4, "The width of beam search.", low=1)
    length_penalty: float = option(1.0, "Beam search's exponent on length; higher favours longer texts.")
    new_tokens: int = option(100, "The most tokens to generate.", low=1)
    min_new_tokens: int = option(0, "Forbid the end of the text until this many tokens.", low=0)
    no_repeat_ngram_size: int = option(0, "Forbid any n-gram of this size to repeat; 0 is off.", low=0)
    repetition_penalty: float = option(1.0, "Divide the logits of tokens already seen by this; 1 is off.", low=0.01)
    dry: bool = option(False, "Apply the DRY penalty.")
    stop_at_loop: bool = option(False, "Stop an answer once it is certain to stay in its loop.")
    cut_at_loop: bool = option(False, "End a text that loops after the loop's first copy, as a server could.")
    generation_batch_size: int = option(32, "Prompts per batch of generation.", low=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        is_set = {"dry": self.dry, "temperature": self.temperature is not None, "stop_at_loop": self.stop_at_loop}
        for name in is_set:
            if is_set[name] and self.decoding == "beam":
                raise DittoError(f"{name} does not work with beam search. Choose another decoding.")

    @property
    def sampling_temperature(self) -> float:
        """The temperature in force: 0 where nothing is sampled."""
        if self.temperature is not None:
            return self.temperature
        return 1.0 if self.decoding in ("top-k", "top-p") else 0.0

    @property
    def has_fixes(self) -> bool:
        return self.repetition_penalty != 1 or self.no_repeat_ngram_size > 0 or self.dry

    def fix(self, logits: Tensor, context: Sequence[int], vocabulary: Vocabulary) -> None:
        """Apply the decoding-time fixes, in place, to the logits that follow `context`."""
        if self.repetition_penalty != 1:
            seen = list(set(context))
            values = logits[seen]
            logits[seen] = torch.where(values < 0, values * self.repetition_penalty, values / self.repetition_penalty)
        if size := self.no_repeat_ngram_size:
            lengths = _match_lengths(context, size - 1)
            logits[[token for token, length in lengths.items() if length >= size - 1]] = -math.inf
        if self.dry:
            breakers = {token for token in context if _DRY_BREAKERS & set(vocabulary.piece((token,)))}
            for token, length in _match_lengths(context, _DRY_LONGEST_MATCH, breakers).items():
                if length >= 2 and token not in breakers:
                    logits[token] -= 0.8 * 1.75 ** (length - 2)

    def pick(self, logits: Tensor, rng: Random) -> int:
        """The next token, from logits of shape [vocabulary]."""
        return self.pick_all(logits[None], [rng.random()])[0]

    def pick_all(self, logits: Tensor, quantiles: Sequence[float]) -> list[int]:
        """A token for each row of logits [rows, vocabulary]. A sample lies at its row's quantile, from 0 to 1."""
        if not self.sampling_temperature:
            return logits.max(-1).indices.tolist()
        probabilities = (logits / self.sampling_temperature).softmax(-1)
        if self.decoding == "greedy":
            return _at_quantiles(probabilities, quantiles).flatten().tolist()
        if self.decoding == "top-k":
            weights, tokens = probabilities.topk(min(self.top_k, logits.shape[1]))
        else:
            weights, tokens = _nucleus(probabilities, self.top_p)
        return tokens.gather(1, _at_quantiles(weights, quantiles)).flatten().tolist()


def draw(weights: Tensor, rng: Random) -> int:
    """An index by weight. It takes `rng`, so that torch's global generator is left as it was."""
    return int(_at_quantiles(weights[None], [rng.random()]))


def forbid(logits: Tensor, tokens: Collection[int]) -> None:
    logits[..., [token for token in tokens if token < logits.shape[-1]]] = -math.inf


def _nucleus(probabilities: Tensor, top_p: float) -> tuple[Tensor, Tensor]:
    """The likeliest tokens' weights, zero outside the nucleus, and those tokens: both [rows, candidates]."""
    # Sorting a whole vocabulary costs as much as a small model's step, and is seldom needed.
    weights, tokens = probabilities.topk(min(_NUCLEUS_FIRST_LOOK, probabilities.shape[1]))
    if (weights.sum(1) < top_p).any():
        weights, tokens = probabilities.sort(descending=True)
    weights[:, 1:].masked_fill_(weights.cumsum(1)[:, :-1] >= top_p, 0)
    return weights, tokens


def _at_quantiles(weights: Tensor, quantiles: Sequence[float]) -> Tensor:
    """For weights [rows, candidates], the index [rows, 1] at which each row's running total passes its quantile."""
    totals = weights.cumsum(1)
    whole = totals[:, -1:].contiguous()
    passed = torch.searchsorted(totals, whole * totals.new_tensor(quantiles)[:, None], right=True)
    # A quantile may round up to 1, and must still not land on a candidate without weight.
    return passed.minimum(torch.searchsorted(totals, whole)).clamp(max=weights.shape[1] - 1)


def _match_lengths(context: Sequence[int], longest: int, breakers: Collection[int] = ()) -> dict[int, int]:
    """For each token in the context, the longest end of the context that has stood before it."""
    lengths: dict[int, int] = {}
    for at, token in enumerate(context):
        length = 0
        while length < min(at, longest) and context[at - 1 - length] == context[-1 - length]:
            if context[-1 - length] in breakers:
                break
            length += 1
        lengths[token] = max(length, lengths.get(token, 0))
    return lengths

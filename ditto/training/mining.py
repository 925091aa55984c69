"""Generating the rows in which a model shows where it would loop."""

from collections.abc import Collection, Sequence
from random import Random

from torch import Tensor, nn

from ditto import ranks
from ditto.data.examples import NO_COPY, Example, Prompt, Row
from ditto.data.mined_loops import RepeatWatch, whole_ngrams
from ditto.data.prompts import mining_prompt
from ditto.data.vocabulary import Vocabulary
from ditto.models.decoding import forbid
from ditto.models.generation import generate
from ditto.models.structure import base_of, position_limit
from ditto.seeding import rng_for
from ditto.training.config import DittoConfig

_BATCH_ROWS = 64
# A repeat that is nearly the first choice will be the first choice in a text much like this one.
_CONTENDERS = 3
_ALTERNATIVES = 8


class Miner:
    def __init__(self, model: nn.Module, vocabulary: Vocabulary, ends: Collection[int], config: DittoConfig) -> None:
        self._model, self._vocabulary, self._ends, self._config = model, vocabulary, ends, config
        self._limit = position_limit(base_of(model).config)
        self._new_tokens = min(config.mined_tokens, self._limit * 3 // 4)

    def mine(self, examples: Sequence[Example], count: int, seed: object) -> list[Row]:
        """Up to `count` rows, the same on every rank, from prompts cut out of `examples`."""
        rng = rng_for(seed, "mining")
        length = rng.choice(self._config.mined_prefix)
        order = rng.sample(list(examples), len(examples))
        cuts = (mining_prompt(order[index % len(order)], self._vocabulary, length, rng) for index in range(count))
        jobs = [(self._fitted(prompt), rng.getrandbits(64)) for prompt in cuts if prompt] if order else []
        return ranks.map_batches(self._continue, jobs, _BATCH_ROWS)

    def _fitted(self, prompt: Prompt) -> Prompt:
        room = self._limit - self._new_tokens - 1
        return Prompt(prompt.tokens[-room:], prompt.source, prompt.reference, prompt.expects_end)

    def _continue(self, jobs: list[tuple[Prompt, int]]) -> list[Row]:
        config = self._config
        prompts, rngs = [prompt for prompt, _ in jobs], [Random(seed) for _, seed in jobs]
        is_number = self._is_number if config.near_repeats else None
        watch_for = RepeatWatch.for_data if config.method == "ditto" else RepeatWatch
        watches = [watch_for(prompt, config.ngram, is_number) for prompt in prompts]

        def choose(logits: Tensor, rows: list[int], _: object) -> list[int]:
            for row_logits, row in zip(logits, rows, strict=True):
                # Ending a text at random would be an easy way out of any loop.
                if not prompts[row].expects_end:
                    forbid(row_logits, self._ends)
            favourites = logits.topk(min(_ALTERNATIVES, logits.shape[1])).indices.tolist()
            return [self._write(watches[row], ranked, rngs[row]) for row, ranked in zip(rows, favourites, strict=True)]

        generate(self._model, prompts, self._new_tokens, choose, lambda _, tokens: tokens[-1] in self._ends)
        rows = [watch.row() for watch in watches]
        return rows if config.method == "ditto" else [whole_ngrams(row, config.ngram) for row in rows]

    def _write(self, watch: RepeatWatch, ranked: list[int], rng: Random) -> int:
        """Note the repeat that the model wants, and then write it or, when steering, the best token that is none."""
        repeats = watch.repeats()
        contenders = ranked[: _CONTENDERS if self._config.steer else 1]
        penalised = next((repeats[token] for token in contenders if token in repeats), NO_COPY)
        token = ranked[0]
        if token in repeats and rng.random() < self._config.steer:
            token = next((other for other in ranked if other not in repeats), token)
        watch.write(token, penalised)
        return token

    def _is_number(self, token: int) -> bool:
        return self._vocabulary.piece((token,)).strip().isdecimal()

"""Rows of the model's own greedy text, with every repeated n-gram marked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from random import Random

from torch import Tensor

from ditto import ranks
from ditto.data.examples import NO_COPY, Prompt, Row
from ditto.data.prompts import mining_prompt
from ditto.generation.decoding import forbid
from ditto.generation.loop import generate
from ditto.models.structure import base_of, position_limit
from ditto.recipe.sources.repeat_watch import RepeatWatch, whole_ngrams
from ditto.recipe.stream import Update
from ditto.seeding import rng_for

_BATCH_ROWS = 64
# A repeat that is nearly the first choice will be the first choice in a text much like this one.
_CONTENDERS = 3
_ALTERNATIVES = 8
_LAPSE_TOKENS = 64


@dataclass(frozen=True)
class MinedRepeats:
    """`share` rows for each example. Those of `every` updates are generated at once, from the latest examples.

    Attributes:
        prefixes: prompt lengths, of which each renewal draws one.
        ngram: a token is a repeat if it completes an earlier n-gram of this size.
        near_repeats: any number matches any other, and one token may have changed.
        steer: how often the best other token is written in place of a repeat.
        lapse: at each token, the chance that a lapse begins, in which any likely repeat is written. This gives loops
            of whole sentences, and the text after them, long after the model has stopped writing any.
        as_ul_seq: mark every token inside a repeated n-gram, also where the data repeats itself.
        counts_usage: add the rows and the latest examples to the memory's `usage`.
    """

    share: float
    every: int
    prefixes: Sequence[int]
    new_tokens: int
    ngram: int
    near_repeats: bool
    steer: float
    lapse: float = 0.0
    as_ul_seq: bool = False
    counts_usage: bool = False

    def rows(self, update: Update) -> list[list[Row]]:
        count, queues = ceil(update.size * self.share), update.memory.queues
        waiting = queues.get("mined") or self._mine(update, count * self.every)
        queues["mined"] = waiting[count:]
        return update.deal(waiting[:count])

    def _mine(self, update: Update, count: int) -> list[Row]:
        """Up to `count` rows, the same on every rank."""
        rng, limit = rng_for((update.seed, update.step), "mining"), position_limit(base_of(update.model).config)
        new_tokens = min(self.new_tokens, limit * 3 // 4)
        room = limit - new_tokens - 1
        prefix = rng.choice(self.prefixes)
        examples = rng.sample(update.memory.examples, len(update.memory.examples))
        jobs = []
        for index in range(count if examples else 0):
            if prompt := mining_prompt(examples[index % len(examples)], update.vocabulary, prefix, rng):
                jobs.append((replace(prompt, tokens=prompt.tokens[-room:]), Random(rng.getrandbits(64))))
        rows = ranks.map_batches(lambda batch: self._continue(update, batch, new_tokens), jobs, _BATCH_ROWS)
        if self.counts_usage:
            update.memory.usage.count(rows, examples)
        return rows

    def _continue(self, update: Update, jobs: list[tuple[Prompt, Random]], new_tokens: int) -> list[Row]:
        prompts, rngs = [prompt for prompt, _ in jobs], [rng for _, rng in jobs]
        is_number = update.vocabulary.is_number if self.near_repeats else None
        watch_for = RepeatWatch if self.as_ul_seq else RepeatWatch.for_data
        watches = [watch_for(prompt, self.ngram, is_number) for prompt in prompts]
        steerings = [_Steering(watch, self.steer, self.lapse, rng) for watch, rng in zip(watches, rngs, strict=True)]

        def choose(logits: Tensor, rows: list[int], _: object) -> list[int]:
            for row_logits, row in zip(logits, rows, strict=True):
                # Ending a text at random would be an easy way out of any loop.
                if not prompts[row].expects_end:
                    forbid(row_logits, update.ends)
            topk_ids = logits.topk(min(_ALTERNATIVES, logits.shape[1])).indices.tolist()
            return [steerings[row].write(ranked) for row, ranked in zip(rows, topk_ids, strict=True)]

        generate(update.model, prompts, new_tokens, choose, lambda _, tokens: tokens[-1] in update.ends)
        rows = [watch.row() for watch in watches]
        return [whole_ngrams(row, self.ngram) for row in rows] if self.as_ul_seq else rows


@dataclass
class _Steering:
    """Chooses the tokens of one row."""

    watch: RepeatWatch
    steer: float
    lapse: float
    rng: Random
    lapse_left: int = 0

    def write(self, ranked: list[int]) -> int:
        """Note the repeat that the model wants, and then write it or, when steering, the best token that is none."""
        if self.lapse and not self.lapse_left and self.rng.random() < self.lapse:
            self.lapse_left = _LAPSE_TOKENS
        repeats, token = self.watch.repeats(), ranked[0]
        contenders = ranked if self.lapse_left else ranked[: _CONTENDERS if self.steer else 1]
        wanted = next((other for other in contenders if other in repeats), None)
        if self.lapse_left:
            self.lapse_left -= 1
            token = token if wanted is None else wanted
        elif token in repeats and self.rng.random() < self.steer:
            token = next((other for other in ranked if other not in repeats), token)
        self.watch.write(token, NO_COPY if wanted is None else repeats[wanted])
        return token

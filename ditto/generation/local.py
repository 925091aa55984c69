"""Generating with a model that is loaded in this process."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from ditto import ranks
from ditto.data.examples import Prompt
from ditto.data.vocabulary import Vocabulary
from ditto.generation.decoding import Decoding, forbid
from ditto.generation.interface import Completion
from ditto.generation.loop import beam_search, generate
from ditto.seeding import rng_for

_BEAM_SETTINGS = ("num_beams", "length_penalty", "min_new_tokens", "no_repeat_ngram_size", "repetition_penalty")


@dataclass(frozen=True)
class LocalGenerator:
    """A `Generator` whose result depends neither on the batch size nor on the number of processes."""

    model: nn.Module
    vocabulary: Vocabulary
    ends: Collection[int]

    def complete(
        self, prompts: Sequence[Prompt], decoding: Decoding, seed: object = 0, description: str = "Generating"
    ) -> list[Completion]:
        def write(indices: list[int]) -> list[list[int]]:
            return self._write([prompts[index] for index in indices], indices, decoding, seed)

        # Prompts of like length share a batch, which saves padding.
        order = sorted(range(len(prompts)), key=lambda index: len(prompts[index].source or prompts[index].tokens))
        written = ranks.map_batches(write, order, decoding.generation_batch_size, description)
        by_index = dict(zip(order, written, strict=True))
        return [self._completion(prompt, by_index[index]) for index, prompt in enumerate(prompts)]

    def _write(self, batch: list[Prompt], indices: list[int], decoding: Decoding, seed: object) -> list[list[int]]:
        if decoding.decoding == "beam":
            settings = {name: getattr(decoding, name) for name in _BEAM_SETTINGS}
            return beam_search(self.model, batch, decoding.new_tokens, self.ends, **settings)
        rngs = [rng_for(seed, "sampling", index) for index in indices]

        def choose(logits: Tensor, rows: list[int], tokens: list[list[int]]) -> list[int]:
            for row_logits, row in zip(logits, rows, strict=True):
                if len(tokens[row]) - len(batch[row].tokens) < decoding.min_new_tokens:
                    forbid(row_logits, self.ends)
                decoding.fix(row_logits, tokens[row], self.vocabulary)
            return [decoding.pick(row_logits, rngs[row]) for row_logits, row in zip(logits, rows, strict=True)]

        return generate(self.model, batch, decoding.new_tokens, choose, lambda _, tokens: tokens[-1] in self.ends)

    def _completion(self, prompt: Prompt, written: list[int]) -> Completion:
        has_ended = written[-1] in self.ends
        tokens = written[:-1] if has_ended else written
        return Completion(self.vocabulary.decode_after(prompt.tokens, tokens), tokens, "end" if has_ended else "length")

"""Letting the model in training answer the data's prompts."""

from collections.abc import Iterable
from dataclasses import replace
from random import Random

from ditto.data.examples import Example, Prompt
from ditto.data.prompts import answer_prompt, mining_prompt
from ditto.data.vocabulary import Vocabulary
from ditto.generation.decoding import Decoding
from ditto.generation.interface import Completion
from ditto.generation.local import LocalGenerator
from ditto.models.structure import base_of, position_limit
from ditto.recipe.stream import Update
from ditto.seeding import rng_for

_PREFIXES = (8, 16, 32, 48)


def mine_answers(update: Update, count: int, new_tokens: int, batch_size: int) -> list[tuple[Prompt, Completion]]:
    """Greedy answers to the next `count` examples, the same on every rank."""
    limit, rng = position_limit(base_of(update.model).config), rng_for(update.seed, update.step, "prompts")
    examples = update.look_ahead(update.memory.counts["mined_answers"], count)
    update.memory.counts["mined_answers"] += count
    prompts, new_tokens = fitted_prompts(examples, update.vocabulary, new_tokens, limit, rng)
    decoding = Decoding(new_tokens=new_tokens, stop_at_loop=True, generation_batch_size=batch_size)
    generator = LocalGenerator(update.model, update.vocabulary, update.ends)
    return list(zip(prompts, generator.complete(prompts, decoding, description="Mining answers"), strict=True))


def fitted_prompts(
    examples: Iterable[Example], vocabulary: Vocabulary, new_tokens: int, positions: int, rng: Random
) -> tuple[list[Prompt], int]:
    """The examples' prompts and the length of their answers, both cut so that they fit the model's positions."""
    new_tokens = min(new_tokens, positions * 3 // 4)
    room = positions - new_tokens - 1
    prompts = (
        answer_prompt(example, vocabulary) or mining_prompt(example, vocabulary, rng.choice(_PREFIXES), rng)
        for example in examples
    )
    return [replace(prompt, tokens=prompt.tokens[-room:]) for prompt in prompts if prompt], new_tokens

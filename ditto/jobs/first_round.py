"""The first round of answers, where a command writes it before the trainer starts."""

from collections.abc import Collection, Sequence

from ditto.data.corpus import Corpus
from ditto.data.examples import IGNORE, Example, Prompt, Row
from ditto.generation.interface import Completion
from ditto.models.loading import Checkpoint
from ditto.models.structure import position_limit
from ditto.recipe.config import DittoConfig
from ditto.recipe.sources.mining import fitted_prompts
from ditto.seeding import rng_for


def first_prompts(recipe: DittoConfig, model: Checkpoint, corpus: Corpus, seed: int) -> tuple[list[Prompt], int]:
    """A round of the training prompts, and the most tokens of their answers."""
    rng = rng_for(seed, "served prompts")
    sample = corpus.train.select(rng.sample(range(len(corpus.train)), min(recipe.answers_per_round, len(corpus.train))))
    examples = (Example(row["input_ids"], [label != IGNORE for label in row["labels"]]) for row in sample)
    return fitted_prompts(examples, model.vocabulary, recipe.answer_tokens, position_limit(model.config), rng)


def as_rows(prompts: Sequence[Prompt], answers: Sequence[Completion], ends: Collection[int]) -> list[Row]:
    """Each answer after its prompt, and with an end token if the model ended it."""
    return [
        Row(prompt.tokens + answer.tokens + sorted(ends)[:1] * (answer.finish == "end"), len(prompt.tokens))
        for prompt, answer in zip(prompts, answers, strict=True)
    ]

"""The first round of mining, through a server that has the same model."""

from pathlib import Path

from ditto.data.corpus import Corpus
from ditto.data.examples import IGNORE, Example, Prompt, Row
from ditto.data.vocabulary import Vocabulary
from ditto.errors import DittoError
from ditto.generation.decoding import Decoding
from ditto.generation.server import ServerGenerator
from ditto.jobs.run_config import RunConfig
from ditto.models.loading import Checkpoint
from ditto.models.structure import position_limit
from ditto.recipe.sources.mining import fitted_prompts
from ditto.seeding import rng_for

_COMPARED_PROMPTS = 4


def check_endpoint(config: RunConfig, model: Checkpoint) -> None:
    """Before anything is stored, since an address that holds a secret is refused."""
    if not config.run.endpoint:
        return
    ServerGenerator(config.run.endpoint)
    recipe = config.ditto
    if model.seq2seq or not (recipe.mines_long_answers and recipe.penalises and recipe.method == "ditto"):
        raise DittoError("--endpoint mines for the default recipe, on a causal model. Leave it out.")


def served_answers(config: RunConfig, model: Checkpoint, corpus: Corpus, journal: Path, seed: int) -> list[Row]:
    """Each after its prompt, and with an end token if the model ended it."""
    assert config.run.endpoint
    recipe, vocabulary, rng = config.ditto, model.vocabulary, rng_for(seed, "served prompts")
    sample = corpus.train.select(rng.sample(range(len(corpus.train)), min(recipe.answers_per_round, len(corpus.train))))
    examples = (Example(row["input_ids"], [label != IGNORE for label in row["labels"]]) for row in sample)
    prompts, new_tokens = fitted_prompts(examples, vocabulary, recipe.answer_tokens, position_limit(model.config), rng)

    server = ServerGenerator(config.run.endpoint, config.run.endpoint_model, recipe.mining_batch_size, journal)
    # As text in our template, so that the server's own template has no say.
    texts = [Prompt([], text=vocabulary.as_typed(prompt.tokens)) for prompt in prompts]
    _check_tokenizer(server, [text.text for text in texts[:_COMPARED_PROMPTS]], vocabulary)
    answers = server.complete(texts, Decoding(new_tokens=new_tokens), description="Mining on the server")
    end = sorted(model.ends)[:1]
    return [
        Row(
            prompt.tokens + vocabulary.encode(answer.text)[:new_tokens] + end * (answer.finish == "end"),
            len(prompt.tokens),
        )
        for prompt, answer in zip(prompts, answers, strict=True)
    ]


def _check_tokenizer(server: ServerGenerator, texts: list[str], vocabulary: Vocabulary) -> None:
    """The API tells only how many tokens a text has."""
    for text in texts:
        ours, theirs = len(vocabulary.opening + vocabulary.encode(text)), server.count_tokens(text)
        if ours != theirs:
            raise DittoError(
                f"{server.url} reads a prompt as {theirs} tokens, and the model's tokenizer as {ours}. "
                "Serve the model that is trained, with its own tokenizer."
            )

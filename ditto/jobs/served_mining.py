"""The first round of mining, through a server that has the same model."""

from dataclasses import replace
from pathlib import Path

from ditto.data.corpus import Corpus
from ditto.data.examples import Prompt, Row
from ditto.data.vocabulary import Vocabulary
from ditto.errors import DittoError
from ditto.generation.decoding import Decoding
from ditto.generation.server import ServerGenerator
from ditto.jobs.first_round import as_rows, first_prompts
from ditto.jobs.run_config import RunConfig
from ditto.models.loading import Checkpoint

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
    assert config.run.endpoint
    recipe, vocabulary = config.ditto, model.vocabulary
    prompts, new_tokens = first_prompts(recipe, model, corpus, seed)
    server = ServerGenerator(config.run.endpoint, config.run.endpoint_model, recipe.mining_batch_size, journal)
    # As text in our template, so that the server's own template has no say.
    texts = [Prompt([], text=vocabulary.as_typed(prompt.tokens)) for prompt in prompts]
    _check_tokenizer(server, [text.text for text in texts[:_COMPARED_PROMPTS]], vocabulary)
    answers = server.complete(texts, Decoding(new_tokens=new_tokens), description="Mining on the server")
    tokenised = [replace(answer, tokens=vocabulary.encode(answer.text)[:new_tokens]) for answer in answers]
    return as_rows(prompts, tokenised, model.ends)


def _check_tokenizer(server: ServerGenerator, texts: list[str], vocabulary: Vocabulary) -> None:
    """The API tells only how many tokens a text has."""
    for text in texts:
        ours, theirs = len(vocabulary.opening + vocabulary.encode(text)), server.count_tokens(text)
        if ours != theirs:
            raise DittoError(
                f"{server.url} reads a prompt as {theirs} tokens, and the model's tokenizer as {ours}. "
                "Serve the model that is trained, with its own tokenizer."
            )

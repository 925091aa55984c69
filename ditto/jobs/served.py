"""Measuring a model behind an OpenAI-compatible server."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path

from ditto import storage
from ditto.data.examples import Prompt
from ditto.errors import DittoError
from ditto.evaluation.checklist import run_checks
from ditto.evaluation.config import CHAT_NEW_TOKENS, EvaluationConfig
from ditto.evaluation.trial import Trial
from ditto.generation.server import ServerGenerator
from ditto.io.reading import ReadOptions, Source
from ditto.jobs.single import run_in
from ditto.seeding import rng_for
from ditto.storage import Json
from ditto.tasks.requests import long_requests
from ditto.tasks.user_tasks import read_tasks
from ditto.text.words import word_ends

_MOST_READ = 4000
_NEED_WEIGHTS = ("judge", "mauve")


def evaluate_served(
    url: str, model: str | None, data: str | None, reading: ReadOptions, given: Json, folder: Path | None, seed: int
) -> Json:
    """With a folder, each answer is kept as it arrives, and the same command asks only for those that are missing."""
    if needs_weights := [name for name in _NEED_WEIGHTS if given.get(name)]:
        raise DittoError(f"--{needs_weights[0]} needs the model's weights, and does not work with --endpoint.")
    config = EvaluationConfig(**{"stop_at_loop": False, **given})
    if config.tasks:
        read_tasks(config.tasks)
    prompts = _prompts(data, reading, config, seed)
    is_chat = any(prompt.messages for prompt in prompts)
    if is_chat and "new_tokens" not in given:
        config = replace(config, new_tokens=CHAT_NEW_TOKENS)
    # First of all, since it refuses a URL that holds a secret.
    name = ServerGenerator(url, model).model

    def work() -> Json:
        generator = ServerGenerator(url, name, config.generation_batch_size, folder and folder / "answers.jsonl")
        completions = generator.complete(prompts, config, seed)
        trial = Trial(
            generator=generator,
            config=config,
            seed=seed,
            split="test",
            is_chat=is_chat,
            prompts=prompts,
            completions=completions,
        )
        shown = [
            str(prompt.messages[-1].get("content") or "") if prompt.messages else prompt.text for prompt in prompts
        ]
        return {**run_checks(trial, shown), "human": None}

    job = {"kind": "evaluate", "model": name, "endpoint": url, "data": data, "seed": seed}
    return run_in(folder, storage.plain({"job": job, "data": asdict(reading), "evaluate": asdict(config)}), work)


def _prompts(data: str | None, reading: ReadOptions, config: EvaluationConfig, seed: int) -> list[Prompt]:
    if not data:
        requests = long_requests(config.prompts, seed)
        return [Prompt([], expects_end=True, messages=({"role": "user", "content": text},)) for text in requests]
    prompts = list(islice(_prompts_in(Source(data, reading, "causal"), config.prefix_tokens), _MOST_READ))
    if not prompts:
        raise DittoError(f"{data} holds no prompt and no text to make one from.")
    return rng_for("evaluation order").sample(prompts, min(config.prompts, len(prompts)))


def _prompts_in(source: Source, prefix_words: int) -> Iterator[Prompt]:
    """With no tokenizer at hand, the prefix of a plain text is counted in words."""
    for document in source.documents("test" if "test" in source.splits else None):
        if document.request:
            yield Prompt([], expects_end=True, messages=tuple(document.request), tools=tuple(document.tools))
        elif ends := word_ends(document.text)[:prefix_words]:
            yield Prompt([], text=document.text[: ends[-1]])

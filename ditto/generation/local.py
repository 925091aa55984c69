"""Generating with a model that is loaded in this process."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size
from torch import Tensor, nn
from tqdm.auto import tqdm

from ditto import ranks
from ditto.data.examples import Prompt
from ditto.data.vocabulary import Vocabulary
from ditto.generation.answers import Answer, Writer
from ditto.generation.continuous import write_continuously
from ditto.generation.decoding import Decoding
from ditto.generation.interface import Completion
from ditto.generation.loop import beam_search, generate
from ditto.models.packed_model import can_pack
from ditto.seeding import rng_for

logger = logging.getLogger(__name__)

_BEAM_SETTINGS = ("num_beams", "length_penalty", "min_new_tokens", "no_repeat_ngram_size", "repetition_penalty")

# Finishes the answers, with at most this many in a batch.
Method = Callable[[nn.Module, Sequence[Answer], Writer, int], None]


@dataclass(frozen=True)
class LocalGenerator:
    """A `Generator` whose result depends neither on the batch size nor on the number of processes."""

    model: nn.Module
    vocabulary: Vocabulary
    ends: Collection[int]

    def complete(
        self, prompts: Sequence[Prompt], decoding: Decoding, seed: object = 0, description: str = "Generating"
    ) -> list[Completion]:
        if not prompts:
            return []
        longest = max(len(prompt.tokens) for prompt in prompts) + decoding.new_tokens
        is_packable = decoding.decoding != "beam" and can_pack(self.model, longest)
        method = write_continuously if is_packable else _write_in_batches

        def write(indices: list[int]) -> list[Completion]:
            answers = [Answer(prompts[index], rng_for(seed, "sampling", index)) for index in indices]
            with tqdm(total=len(answers), desc=description, leave=False, disable=not ranks.is_main()) as bar:
                writer = Writer(decoding, self.vocabulary, self.ends, bar.update)
                _write_within_memory(method, self.model, answers, writer)
            return [writer.completion(answer) for answer in answers]

        # Prompts of like length share a batch, which saves padding.
        order = sorted(range(len(prompts)), key=lambda index: len(prompts[index].source or prompts[index].tokens))
        # A sharded model needs every rank to run as many batches as the others, so the shares are made equal.
        spares = order[:1] * (-len(order) % ranks.world_size())
        completions = ranks.map_batches(write, order + spares, batch_size=len(order))
        by_index = dict(zip(order, completions, strict=False))
        return [by_index[index] for index in range(len(prompts))]


def _write_within_memory(method: Method, model: nn.Module, answers: Sequence[Answer], writer: Writer) -> None:
    """Halve the batch whenever memory runs out, and begin the unfinished answers again."""
    batch_size = writer.decoding.generation_batch_size
    while unfinished := [answer for answer in answers if not answer.finish]:
        batch_size = min(batch_size, len(unfinished))
        try:
            method(model, unfinished, writer, batch_size)
        except RuntimeError as error:
            # One rank cannot begin again while the others wait for it.
            if not should_reduce_batch_size(error) or batch_size == 1 or ranks.world_size() > 1:
                raise
        else:
            return
        clear_device_cache(garbage_collection=True)
        batch_size //= 2
        logger.warning("Out of memory while generating. Going on with generation_batch_size=%d.", batch_size)
        for answer in unfinished:
            if not answer.finish:
                answer.tokens = list(answer.prompt.tokens)


def _write_in_batches(model: nn.Module, answers: Sequence[Answer], writer: Writer, batch_size: int) -> None:
    write_batch = _search_batch if writer.decoding.decoding == "beam" else _write_batch
    for start in range(0, len(answers), batch_size):
        write_batch(model, answers[start : start + batch_size], writer)


def _write_batch(model: nn.Module, answers: Sequence[Answer], writer: Writer) -> None:
    def choose(logits: Tensor, rows: list[int], _: object) -> list[int]:
        return writer.choose(logits, [(answers[row], []) for row in rows])

    def is_done(row: int, tokens: list[int]) -> bool:
        writer.write(answers[row], tokens[-1])
        return answers[row].finish is not None

    generate(model, [answer.prompt for answer in answers], writer.decoding.new_tokens, choose, is_done)


def _search_batch(model: nn.Module, answers: Sequence[Answer], writer: Writer) -> None:
    settings = {name: getattr(writer.decoding, name) for name in _BEAM_SETTINGS}
    prompts = [answer.prompt for answer in answers]
    found = beam_search(model, prompts, writer.decoding.new_tokens, writer.ends, **settings)
    for answer, tokens in zip(answers, found, strict=True):
        for token in tokens:
            writer.write(answer, token)

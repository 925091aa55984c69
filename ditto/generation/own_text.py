"""For when there is no data: requests for a chat model, and for any other the text that it writes itself."""

from collections.abc import Collection
from dataclasses import replace

from torch import nn

from ditto.data.chat import encode_request
from ditto.data.examples import Example, Prompt
from ditto.data.vocabulary import Vocabulary
from ditto.errors import DittoError
from ditto.generation.decoding import Decoding
from ditto.generation.local import LocalGenerator
from ditto.models.structure import configured, is_seq2seq
from ditto.tasks.requests import long_requests

# Sampling from the start token alone gives mostly boilerplate; these spread the samples over styles.
_OPENINGS = (
    *("The", "In", "I", "When", "She", "He", "It was", "A", "After", "We", "This", "Although", "On", "There", '"'),
    *("According to", "You", "They", "Born in", "Scientists", "The city of", "How to", "Once", "My", "During the"),
)


def start_prompt(model: nn.Module, vocabulary: Vocabulary) -> list[int]:
    """The tokens that a text begins with: at least one, since a causal model needs something to read."""
    tokenizer = vocabulary.tokenizer
    marks = (tokenizer.bos_token_id, configured(model, "bos_token_id"), tokenizer.eos_token_id, 0)
    return vocabulary.opening or [next(mark for mark in marks if mark is not None)]


def own_requests(vocabulary: Vocabulary, count: int, seed: object) -> list[Example]:
    """For a chat model: prompts that call for long answers, which is where loops are."""
    prompts = (encode_request([{"role": "user", "content": text}], vocabulary) for text in long_requests(count, seed))
    return [Example(tokens, [False] * len(tokens)) for tokens in prompts]


def sample_own_text(
    model: nn.Module, vocabulary: Vocabulary, ends: Collection[int], count: int, length: int, seed: object
) -> list[Example]:
    if is_seq2seq(model):
        raise DittoError("An encoder-decoder model cannot write its own text. Give articles and summaries with --data.")
    openings = [vocabulary.opening + vocabulary.encode(opening) for opening in _OPENINGS]
    prompts = [Prompt(openings[index % len(openings)][: length // 2]) for index in range(count)]
    new_tokens = length - max(len(prompt.tokens) for prompt in prompts)
    sampling = Decoding(
        decoding="top-k", top_k=200, new_tokens=new_tokens, min_new_tokens=new_tokens, generation_batch_size=64
    )
    # Samples loop too, and the anchor would hold the model to those loops.
    sampling = replace(sampling, no_repeat_ngram_size=5)
    samples = LocalGenerator(model, vocabulary, ends).complete(prompts, sampling, seed, "Sampling the model's own text")
    return [Example.plain(prompt.tokens + sample.tokens) for prompt, sample in zip(prompts, samples, strict=True)]

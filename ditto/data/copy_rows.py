"""Rows of repetition that is right."""

from collections.abc import Sequence
from random import Random

from ditto.data.copy_forms import copy_text
from ditto.data.examples import Row
from ditto.data.vocabulary import Vocabulary
from ditto.text.words import completes_earlier_ngram

_CHAT_SHARE = 0.75
_SENTENCE_CHARACTERS = range(8, 160)
_FALLBACK_SENTENCES = (
    "The ferry left the harbour an hour before sunrise.",
    "Nobody had told the baker about the second order.",
    "Three of the bridges were rebuilt after the flood.",
    "A narrow path leads from the mill to the orchard.",
)


def copy_row(sentences: Sequence[str], vocabulary: Vocabulary, length: int, rng: Random) -> Row:
    """A text of a random form, in which each token that completes an earlier trigram is marked as copied."""
    usable = [sentence for sentence in sentences if len(sentence) in _SENTENCE_CHARACTERS]
    text = copy_text(usable if len(usable) >= 3 else [*usable, *_FALLBACK_SENTENCES], rng)
    # A chat model that met right repeats only outside its template would learn never to repeat inside it.
    if vocabulary.answer_header and rng.random() < _CHAT_SHARE:
        cut = text.rfind(" ", 0, rng.randint(0, len(text) // 2)) + 1
        request = [{"role": "user", "content": f"Continue this:\n{text[:cut]}"}]
        prompt = vocabulary.encode(
            vocabulary.tokenizer.apply_chat_template(request, tokenize=False, add_generation_prompt=True)
        )
        text = text[cut:]
    else:
        prompt = vocabulary.opening
    tokens = prompt + vocabulary.encode(text)[:length]
    return Row(tokens, max(len(prompt), 1), copied=completes_earlier_ngram(tokens, 3))

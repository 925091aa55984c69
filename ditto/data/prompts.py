"""Prompts cut from examples, for evaluation and for mining loops."""

from collections.abc import Iterable
from itertools import islice
from random import Random

from ditto.data.examples import Example, Prompt
from ditto.data.vocabulary import Vocabulary


def evaluation_prompts(
    examples: Iterable[Example], vocabulary: Vocabulary, count: int, prefix: int, new: int
) -> list[Prompt]:
    """A text's first `prefix` tokens, a conversation up to its last answer, or an article."""

    def cut(example: Example) -> Prompt | None:
        if answer := answer_prompt(example, vocabulary):
            return answer
        # Some tokenizers put an end mark between packed texts, and the model is right to stop there.
        length = min(prefix, len(example.tokens) // 2) if len(example.tokens) <= prefix + 1 else prefix
        rest = example.tokens[length : length + new]
        end = next((at for at, token in enumerate(rest) if token in vocabulary.special), len(rest))
        return Prompt(example.tokens[:length], reference=rest[:end]) if length else None

    return list(islice(filter(None, map(cut, examples)), count))


def mining_prompt(example: Example, vocabulary: Vocabulary, length: int, rng: Random) -> Prompt | None:
    """As for evaluation, but from a random place in a text, so that few examples give many prompts."""
    if answer := answer_prompt(example, vocabulary):
        # Starting inside the answer varies the rows that one example gives.
        given = answer.reference[: rng.randint(0, min(len(answer.reference) // 2, length))]
        # It would skip the reasoning, though, where the model's own answers open otherwise than the data's.
        if example.source is None and example.tokens[: len(answer.tokens) + len(given)] != answer.tokens + given:
            return answer
        return Prompt(answer.tokens + given, answer.source, answer.reference, expects_end=True)
    spans = vocabulary.spans(example)
    if not spans:
        return None
    span = rng.choices(spans, weights=list(map(len, spans)))[0]
    start = rng.randint(span.start, max(span.stop - length, span.start))
    opening = example.tokens[: vocabulary.prompt_length(example, span)]
    return Prompt(opening + example.tokens[start : min(start + length, span.stop)], reference=example.tokens)


def answer_prompt(example: Example, vocabulary: Vocabulary) -> Prompt | None:
    """The prompt of the example's last answer, or None if the example is plain text.

    An example in which nothing is learned is a prompt as it stands.
    """
    if example.tokens and not any(example.learned):
        return Prompt(example.tokens, example.source, expects_end=True)
    spans = vocabulary.spans(example)
    if not spans:
        return None
    span = spans[-1]
    asked = vocabulary.generation_prompt(example, span)
    if example.source is None and all(token in vocabulary.special for token in asked):
        return None
    return Prompt(asked, example.source, example.tokens[span.start : span.stop], expects_end=True)

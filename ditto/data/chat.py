"""Conversations as tokens, through the model's own chat template."""

from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

from ditto.data.examples import Example
from ditto.data.vocabulary import Vocabulary
from ditto.errors import DittoError
from ditto.io.reading import Message


def encode_chat(messages: Sequence[Message], vocabulary: Vocabulary) -> Example:
    """The template's exact tokens. Learned are the assistant's words and the token that ends each of its turns."""
    tokenizer = vocabulary.tokenizer
    if not tokenizer.chat_template:
        raise DittoError(
            "The data holds conversations, but the tokenizer has no chat template. Use the model's instruct version, "
            "save a chat_template with the tokenizer, or train on one column as plain text with --column."
        )
    text = _render(tokenizer, messages)
    encoding = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    tokens, offsets = encoding["input_ids"], encoding["offset_mapping"]
    learned = [False] * len(tokens)
    for turn, message in enumerate(messages):
        if message["role"] != "assistant":
            continue
        start, end = _locate(tokenizer, messages, turn, text)
        first = next((at for at, (_, stop) in enumerate(offsets) if stop > start), len(tokens))
        after = next((at for at, (begin, _) in enumerate(offsets) if begin >= end), len(tokens))
        # Templates may put white space between the answer and the end of the turn.
        closing = next(
            (at for at in range(after, min(after + 3, len(tokens))) if tokens[at] in vocabulary.special), None
        )
        stop = after if closing is None else closing + 1
        learned[first:stop] = [True] * (stop - first)
    return Example(tokens, learned)


def _render(tokenizer: Any, messages: Sequence[Message]) -> str:
    try:
        return str(tokenizer.apply_chat_template(list(messages), tokenize=False))
    except TemplateError as error:
        raise DittoError(f"The chat template refuses a conversation: {error}") from error


def _locate(tokenizer: Any, messages: Sequence[Message], turn: int, text: str) -> tuple[int, int]:
    """Where a turn's content stands in `text`: the part that changes when the content is swapped for a marker."""
    marker = "\ue000"
    swapped = [*messages[:turn], {**messages[turn], "content": marker}, *messages[turn + 1 :]]
    before, found, after = _render(tokenizer, swapped).partition(marker)
    if not found:
        return 0, 0
    # Some templates wrap an answer according to its content, so match as much of either side as agrees.
    start = next((at for at, pair in enumerate(zip(before, text, strict=False)) if pair[0] != pair[1]), len(before))
    return start, len(text) - len(after)

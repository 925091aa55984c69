"""Tokenised examples, and rows: the common form of everything that is trained on besides the user's batch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from ditto.errors import DittoError
from ditto.text.words import completes_earlier_ngram

IGNORE = -100
NO_COPY = -1
_MOST_TEXT_TOKENS = 512


@dataclass(frozen=True)
class Example:
    """One text. For an encoder-decoder model `tokens` is the target and `source` what the encoder reads."""

    tokens: list[int]
    learned: list[bool]
    source: list[int] | None = None

    @classmethod
    def plain(cls, tokens: list[int]) -> "Example":
        return cls(tokens, [True] * len(tokens))


@dataclass(frozen=True)
class Row:
    """Tokens whose loss begins at `start`; all before it is context.

    `previous[t]` is the earlier position of the token that is penalised at t, or NO_COPY. Usually that token is
    `tokens[t]` itself; in a steered row it is the one that the model wanted to write there.
    `copied[t]` marks a repeat that is right. `marks` holds any other number per token, under a name that a source
    and a loss term agree on. Each list may be empty.
    """

    tokens: list[int]
    start: int
    source: list[int] | None = None
    previous: list[int] = field(default_factory=list)
    copied: list[bool] = field(default_factory=list)
    marks: dict[str, list[float]] = field(default_factory=dict)

    def repeats_a_bigram(self) -> list[bool]:
        """For each token from `start` on, whether it completes a bigram of the source or of the tokens before it."""
        source = self.source or []
        return completes_earlier_ngram(source + self.tokens, 2)[len(source) + self.start :]


@dataclass(frozen=True)
class Prompt:
    """What a model is asked to continue, and what the data continues it with.

    A local model reads `tokens`. A server reads `messages` and `tools`, or else `text`.
    """

    tokens: list[int]
    source: list[int] | None = None
    reference: list[int] = field(default_factory=list)
    expects_end: bool = False  # an answer or a summary, which ought to stop
    messages: tuple[dict[str, Any], ...] = ()
    tools: tuple[dict[str, Any], ...] = ()
    text: str = ""


def examples_in_batch(batch: Mapping[str, Any], seq2seq: bool, keep_prompts: bool = False) -> Iterator[Example]:
    """Undo a collator: drop the padding, and part packed examples where their positions restart.

    An example with no label is a prompt with no answer, and is left out unless `keep_prompts` is set.
    """
    ids, labels = batch["input_ids"].tolist(), batch["labels"].tolist()
    masks, positions = (
        batch[key].tolist() if batch.get(key) is not None and batch[key].shape == batch["input_ids"].shape else None
        for key in ("attention_mask", "position_ids")
    )
    for index, (row, row_labels) in enumerate(zip(ids, labels, strict=True)):
        real = [at for at in range(len(row)) if masks is None or masks[index][at]]
        if seq2seq:
            target = [label for label in row_labels if label != IGNORE]
            yield Example(target, [True] * len(target), [row[at] for at in real])
            continue
        restarts = [n for n, at in enumerate(real) if n and positions and positions[index][at] == 0]
        for start, end in pairwise([0, *restarts, len(real)]):
            learned = [row_labels[at] != IGNORE for at in real[start:end]]
            if any(learned) or (learned and keep_prompts):
                # Collators mask an example's first label because nothing predicts it. That makes it no prompt.
                learned[0] = any(learned[:2])
                yield Example([row[at] for at in real[start:end]], learned)


def examples_of_texts(texts: Sequence[str], tokenizer: Any, limit: int, seq2seq: bool) -> list[Example]:
    """Plain texts, cut to `limit` tokens. An encoder-decoder model reads each as its source too."""
    if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
        raise DittoError("The texts must be a list of strings.")
    rows = (tokenizer(text, truncation=True, max_length=min(limit, _MOST_TEXT_TOKENS))["input_ids"] for text in texts)
    return [Example(row, [True] * len(row), row if seq2seq else None) for row in rows if row]

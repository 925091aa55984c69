"""A source as tokenised train, validation and test sets, kept on disk and never all in memory."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import datasets
import numpy as np
from datasets.arrow_writer import ArrowWriter
from tqdm.auto import tqdm

from ditto import ranks
from ditto.data.chat import encode_chat
from ditto.data.examples import IGNORE, Example
from ditto.data.vocabulary import Vocabulary
from ditto.errors import DittoError
from ditto.io.reading import Document, ReadOptions, Source
from ditto.options import option
from ditto.seeding import fingerprint, rng_for
from ditto.text.loops import find_loop

logger = logging.getLogger(__name__)

_PASSAGE_CHARACTERS = 4000
_HELD_OUT_SHARE = 0.1
_MOST_HELD_OUT = 4000
_MOST_CHECKED_FOR_LOOPS = 2000
_COLUMNS = datasets.Features({name: datasets.List(datasets.Value("int32")) for name in ("input_ids", "labels")})


@dataclass(frozen=True, kw_only=True)
class DataConfig(ReadOptions):
    max_length: int = option(128, "Tokens per row of plain text, and the most for a summary.", low=8)
    max_prompted_length: int = option(512, "The most tokens of a conversation or an article.", low=8)
    source_prefix: str = option("", "Put before each article, such as 'summarize: ' for T5.")
    own_samples: int = option(160, "With no data, how many rows the model writes to train on.", low=1)


@dataclass(frozen=True)
class Corpus:
    train: datasets.Dataset
    validation: list[Example]
    test: list[Example]
    human: bool = True


class Encoder:
    """Documents to examples: texts are packed into rows of one length, and conversations stay one a row."""

    def __init__(self, vocabulary: Vocabulary, config: DataConfig, seq2seq: bool) -> None:
        self._vocabulary, self._config, self._seq2seq = vocabulary, config, seq2seq

    def examples(self, documents: Iterable[Document], length: int) -> Iterator[Example]:
        vocabulary = self._vocabulary
        end = [] if vocabulary.tokenizer.eos_token_id is None else [vocabulary.tokenizer.eos_token_id]
        room = length - len(vocabulary.opening)
        pending: list[int] = []
        cut = unanswered = 0
        for document in documents:
            if document.messages or self._seq2seq:
                example, was_cut = self._conversation(document)
                cut += was_cut
                if any(example.learned):
                    yield example
                else:
                    unanswered += 1
                continue
            pending += vocabulary.encode(document.text) + ([] if document.continued else end)
            whole = len(pending) - len(pending) % room
            yield from (Example.plain(vocabulary.opening + pending[at : at + room]) for at in range(0, whole, room))
            pending = pending[whole:]
        if len(pending) > 1:
            yield Example.plain(vocabulary.opening + pending)
        if cut or unanswered:
            logger.warning(
                "%d rows were cut to fit --max-prompted-length or --max-length; %d with no answer left are not used.",
                *(cut, unanswered),
            )

    def _conversation(self, document: Document) -> tuple[Example, bool]:
        limit = self._config.max_prompted_length
        if not self._seq2seq:
            example = encode_chat(document.messages, self._vocabulary)
            return Example(example.tokens[:limit], example.learned[:limit]), len(example.tokens) > limit
        if not document.messages:
            raise DittoError("An encoder-decoder model needs pairs. Name them with --prompt-column and --column.")
        *asked, answer = (message["content"] for message in document.messages)
        tokenizer, longest = self._vocabulary.tokenizer, self._config.max_length
        article = self._config.source_prefix + "\n".join(asked)
        source = tokenizer(article, truncation=True, max_length=limit)["input_ids"]
        target = tokenizer(text_target=answer, truncation=True, max_length=longest)["input_ids"]
        return Example(target, [True] * len(target), source), len(source) == limit or len(target) == longest


def build_corpus(source: Source, encoder: Encoder, length: int, test_length: int, folder: Path) -> Corpus:
    """Files or splits named for validation and test serve as such. What is missing is held out from the rest.

    A passage that is used for evaluation is never trained on, however often it occurs.
    """
    train_split = next(split for split in ("train", "validation", "test") if split in source.splits)
    named = [split for split in ("test", "validation") if split in source.splits and split != train_split]
    held: dict[str, list[Document]] = {
        split: list(islice(passages(source.documents(split)), _MOST_HELD_OUT)) for split in named
    }
    if missing := [split for split in ("test", "validation") if split not in held]:
        taken = {_key(passage) for part in held.values() for passage in part}
        held |= _hold_out(source, train_split, missing, taken)
    held_keys = {_key(passage) for part in held.values() for passage in part}
    kept = (passage for passage in passages(source.documents(train_split)) if _key(passage) not in held_keys)
    shown = tqdm(_warn_of_loops(kept), desc="Tokenising", unit=" texts", leave=False, disable=not ranks.is_main())
    train = write_dataset(encoder.examples(shown, length), folder)
    validation, test = (shuffled(encoder.examples(held[split], test_length)) for split in ("validation", "test"))
    if not (len(train) and validation and test):
        raise DittoError(
            f"{source.name} has too little data to train on and to hold some out: {len(train)} training rows, "
            f"{len(validation)} for validation, {len(test)} for the test. Give more text, or leave out --data."
        )
    return Corpus(train, validation, test)


def evaluation_examples(source: Source, encoder: Encoder, length: int) -> list[Example]:
    """For measuring without training: the test split if there is one, and otherwise the start of the source."""
    documents = source.documents("test" if "test" in source.splits else None)
    examples = shuffled(encoder.examples(islice(passages(documents), _MOST_HELD_OUT), length))
    if not examples:
        raise DittoError(f"{source.name} holds no text to measure on.")
    return examples


def shuffled(examples: Iterable[Example]) -> list[Example]:
    """In a fixed random order, so that the first few are a fair sample."""
    order = list(examples)
    rng_for("evaluation order").shuffle(order)
    return order


def passages(documents: Iterable[Document]) -> Iterator[Document]:
    """Long texts in parts, so that one book can be split into training and test. Texts carry their own line break."""
    for document in documents:
        if document.messages:
            yield document
        elif document.text.strip():
            text, start = document.text + "\n" * document.continued, 0
            while len(text) - start > _PASSAGE_CHARACTERS:
                limit = start + _PASSAGE_CHARACTERS
                space = text.rfind(" ", start + 1, limit)
                end = limit if space < 0 else space
                yield Document(text[start:end], continued=True)
                start = end
            yield Document(text[start:], continued=document.continued)


def write_dataset(examples: Iterable[Example], folder: Path) -> datasets.Dataset:
    """A memory-mapped data set of `input_ids` and `labels`."""
    path = str(folder / "train.arrow")
    with ArrowWriter(features=_COLUMNS, path=path) as writer:
        for example in examples:
            writer.write(as_columns(example))
        writer.finalize()
    return datasets.Dataset.from_file(path)


def as_columns(example: Example) -> dict[str, Any]:
    labels = [token if learned else IGNORE for token, learned in zip(example.tokens, example.learned, strict=True)]
    return {"input_ids": example.source or example.tokens, "labels": labels}


def _key(passage: Document) -> int:
    return fingerprint(json.dumps(passage.messages) if passage.messages else passage.text.strip())


def _hold_out(source: Source, split: str, wanted: Sequence[str], taken: set[int]) -> dict[str, list[Document]]:
    """The passages with the lowest hashes: a fair sample that depends on no seed and no order."""
    keys = np.setdiff1d(np.fromiter(map(_key, passages(source.documents(split))), dtype=np.int64), list(taken))
    size = min(max(round(len(keys) * _HELD_OUT_SHARE), 1), _MOST_HELD_OUT)
    split_of = {int(key): wanted[index % len(wanted)] for index, key in enumerate(keys[: size * len(wanted)])}
    held: dict[str, list[Document]] = {name: [] for name in wanted}
    for passage in passages(source.documents(split)):
        if name := split_of.pop(_key(passage), None):
            held[name].append(passage)
    return held


def _warn_of_loops(documents: Iterable[Document]) -> Iterator[Document]:
    checked = looping = 0
    for document in documents:
        if checked < _MOST_CHECKED_FOR_LOOPS:
            checked += 1
            looping += find_loop(document.messages[-1]["content"] if document.messages else document.text) is not None
        yield document
    if looping:
        logger.warning("%d of the first %d training texts loop themselves, and teach looping.", looping, checked)

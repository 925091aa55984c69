"""A source as tokenised train, validation and test sets, kept on disk and never all in memory."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import numpy as np
from datasets.arrow_writer import ArrowWriter
from tqdm.auto import tqdm

from ditto import ranks
from ditto.data.conversations import ConversationEncoder, EncodingNotes, has_prompt
from ditto.data.examples import IGNORE, Example, Row
from ditto.data.vocabulary import Vocabulary
from ditto.errors import DittoError
from ditto.io.files import printable
from ditto.io.reading import Document, ReadOptions, Source
from ditto.options import option
from ditto.seeding import fingerprint, rng_for
from ditto.text.loops import find_loop
from ditto.text.words import repeats_itself

logger = logging.getLogger(__name__)

_PASSAGE_CHARACTERS = 4000
_HELD_OUT_SHARE = 0.1
_MOST_HELD_OUT = 4000
_MOST_CHECKED_FOR_LOOPS = 2000
_CHECKED_FOR_PROSE, _REPETITIVE_ROWS_IN_PROSE = 500, 0.2
_COLUMNS = datasets.Features({name: datasets.List(datasets.Value("int32")) for name in ("input_ids", "labels")})


@dataclass(frozen=True, kw_only=True)
class DataConfig(ReadOptions):
    max_length: int = option(128, "Tokens per row of plain text, and the most for a summary.", low=8)
    max_prompted_length: int = option(
        512, "The most tokens of a conversation that is learned, or of an article.", low=8
    )
    source_prefix: str = option("", "Put before each article, such as 'summarize: ' for T5.")
    own_samples: int = option(
        160,
        "Requests of ours that a chat model is mined on, beside any prompts; for a base model with no data, its texts.",
        low=1,
    )


class NoPromptsError(DittoError):
    """The source holds a model's answers and none of their prompts."""


@dataclass(frozen=True)
class Corpus:
    """An example in which nothing is learned is a prompt.

    Attributes:
        human: the texts or answers are there, and nothing shows them to be a model's.
        has_answers: something in `train` is learned.
        is_chat: the source holds conversations or prompts, for a causal model.
        logged_loops: the training split's looping answers, each after its prompt.
        served_answers: a server's answers to some of the training prompts, each after its prompt.
        whole_rows: the test split in rows as long as the training rows, if they were asked for.
        held_out: `validation` and `test` share nothing with `train`.
    """

    train: datasets.Dataset
    validation: list[Example]
    test: list[Example]
    human: bool = True
    has_answers: bool = True
    is_chat: bool = False
    logged_loops: list[Row] = field(default_factory=list)
    held_out: bool = True
    whole_rows: list[Example] = field(default_factory=list)
    served_answers: list[Row] = field(default_factory=list)

    @property
    def is_prose(self) -> bool:
        """Plain text, unless a good part of it is right to repeat itself, as records and code are."""
        if self.is_chat or not self.has_answers:
            return False
        spread = range(0, len(self.train), len(self.train) // _CHECKED_FOR_PROSE + 1)
        rows = self.train[spread]["input_ids"]
        return sum(map(repeats_itself, rows)) <= _REPETITIVE_ROWS_IN_PROSE * len(rows)


class EvaluationSet(NamedTuple):
    """Examples to measure on. The rest is as in a Corpus."""

    examples: list[Example]
    human: bool
    is_chat: bool
    logged_loops: list[Row]


class Encoder:
    """Documents to examples: texts are packed into rows of one length, and conversations stay one a row.

    `positions` is the most tokens that the model reads, and so the limit of a prompt.
    """

    def __init__(self, vocabulary: Vocabulary, config: DataConfig, seq2seq: bool, positions: int | None = None) -> None:
        self._vocabulary, self._config, self._seq2seq = vocabulary, config, seq2seq
        limit = config.max_prompted_length
        self._conversations = ConversationEncoder(vocabulary, limit, positions or limit)

    def examples(
        self, documents: Iterable[Document], length: int, notes: EncodingNotes | None = None
    ) -> Iterator[Example]:
        notes = notes or EncodingNotes()
        vocabulary = self._vocabulary
        end = [] if vocabulary.tokenizer.eos_token_id is None else [vocabulary.tokenizer.eos_token_id]
        room = length - len(vocabulary.opening)
        pending: list[int] = []
        for document in documents:
            notes.counts["by_model"] += document.by_model
            notes.counts["written"] += not document.messages or document.answer is not None
            if document.messages or self._seq2seq:
                if example := self._prompted(document, notes):
                    notes.counts["learned"] += any(example.learned)
                    yield example
                continue
            if document.by_model and find_loop(document.text):
                notes.counts["looping_targets"] += 1
                continue
            notes.counts["learned"] += 1
            pending += vocabulary.encode(document.text) + ([] if document.continued else end)
            whole = len(pending) - len(pending) % room
            yield from (Example.plain(vocabulary.opening + pending[at : at + room]) for at in range(0, whole, room))
            pending = pending[whole:]
        if len(pending) > 1:
            yield Example.plain(vocabulary.opening + pending)

    def _prompted(self, document: Document, notes: EncodingNotes) -> Example | None:
        if not self._seq2seq:
            notes.counts["chats"] += 1
            try:
                return self._conversations.example(document, notes)
            except DittoError as error:
                raise DittoError(printable(f"{document.where}: {error}")) from error
        limit = self._config.max_prompted_length
        if not document.messages:
            raise DittoError("An encoder-decoder model needs pairs. Name them with --prompt-column and --column.")
        *asked, answer = (message["content"] for message in document.messages)
        if find_loop(answer):
            notes.counts["looping_targets"] += 1
            return None
        tokenizer, longest = self._vocabulary.tokenizer, self._config.max_length
        article = self._config.source_prefix + "\n".join(asked)
        source = tokenizer(article, truncation=True, max_length=limit)["input_ids"]
        target = tokenizer(text_target=answer, truncation=True, max_length=longest)["input_ids"]
        notes.counts["cut"] += len(source) == limit or len(target) == longest
        return Example(target, [True] * len(target), source) if target else None


def build_corpus(
    source: Source,
    encoder: Encoder,
    length: int,
    test_length: int,
    folder: Path,
    needed: int = 0,
    whole_rows: bool = False,
) -> Corpus:
    """Files or splits named for validation and test serve as such. What is missing is held out from the rest.

    A passage that is used for evaluation is never trained on, however often it occurs. Only where there are too
    few prompts for that do they serve all three ends, with a warning. `needed` is how many passages the evaluation
    asks for, where that is more than are usually kept.
    """
    train_split = next(split for split in ("train", "validation", "test") if split in source.splits)
    named = [split for split in ("test", "validation") if split in source.splits and split != train_split]
    held: dict[str, list[Document]] = {
        split: list(islice(passages(source.documents(split)), max(needed, _MOST_HELD_OUT))) for split in named
    }
    if missing := [split for split in ("test", "validation") if split not in held]:
        taken = {_key(passage) for part in held.values() for passage in part}
        held |= _hold_out(source, train_split, missing, taken)
    held_keys = {_key(passage) for part in held.values() for passage in part}
    kept = (passage for passage in passages(source.documents(train_split)) if _key(passage) not in held_keys)
    train, notes = _training_set(kept, encoder, length, folder / "train")
    held_notes = EncodingNotes()
    validation, test = (
        _distinct(encoder.examples(held[split], test_length, held_notes)) for split in ("validation", "test")
    )
    held_out = bool(len(train) and validation and test)
    if not held_out and (notes.counts["chats"] or held_notes.counts["chats"]):
        train, notes = _training_set(passages(source.documents()), encoder, length, folder / "all")
        validation = test = _distinct(
            encoder.examples(islice(passages(source.documents()), _MOST_HELD_OUT), test_length)
        )
        held_notes = EncodingNotes()
    whole = EncodingNotes(notes.counts + held_notes.counts)
    _report(source, whole, len(train))
    if not (len(train) and validation and test):
        raise DittoError(
            f"{source.name} has too little data to train on and to hold some out: {len(train)} training rows, "
            f"{len(validation)} for validation, {len(test)} for the test. Give more text, or leave out --data."
        )
    if not held_out:
        logger.warning(
            "There are too few different prompts to hold any out. The model is tested on those that it trains on, "
            "so the result says nothing about new ones."
        )
    has_answers, is_chat = bool(notes.counts["learned"]), bool(whole.counts["chats"])
    rows = list(encoder.examples(held["test"], length)) if whole_rows else []
    return Corpus(train, validation, test, whole.is_human, has_answers, is_chat, notes.loops, held_out, rows)


def evaluation_set(source: Source, encoder: Encoder, length: int, needed: int = 0) -> EvaluationSet:
    """For measuring without training: the test split if there is one, and otherwise the start of the source."""
    documents, notes = source.documents("test" if "test" in source.splits else None), EncodingNotes()
    examples = _distinct(encoder.examples(islice(passages(documents), max(needed, _MOST_HELD_OUT)), length, notes))
    _report(source, notes, len(examples))
    if not examples:
        raise DittoError(f"{source.name} holds no text to measure on.")
    return EvaluationSet(examples, notes.is_human, bool(notes.counts["chats"]), notes.loops)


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
            # A model's text stays whole, because a cut could hide its loop.
            while len(text) - start > _PASSAGE_CHARACTERS and not document.by_model:
                limit = start + _PASSAGE_CHARACTERS
                space = text.rfind(" ", start + 1, limit)
                end = limit if space < 0 else space
                yield replace(document, text=text[start:end], continued=True)
                start = end
            yield replace(document, text=text[start:])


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


def _training_set(
    documents: Iterable[Document], encoder: Encoder, length: int, folder: Path
) -> tuple[datasets.Dataset, EncodingNotes]:
    notes = EncodingNotes()
    folder.mkdir(exist_ok=True)
    shown = tqdm(_warn_of_loops(documents), desc="Tokenising", unit=" texts", leave=False, disable=not ranks.is_main())
    return write_dataset(encoder.examples(shown, length, notes), folder), notes


def _distinct(examples: Iterable[Example]) -> list[Example]:
    """Shuffled, and with each bare prompt once: a log repeats its prompts, and one would count as many."""
    unique = {
        index if any(example.learned) else tuple(example.tokens): example for index, example in enumerate(examples)
    }
    return shuffled(unique.values())


def _report(source: Source, notes: EncodingNotes, rows: int) -> None:
    if source.fields:
        logger.info("%s: read %s.", printable(source.name), source.describe_fields())
    if not rows and notes.counts["no_prompt"]:
        raise NoPromptsError(
            f"{source.name} holds a model's answers but no prompts, and a model's answers are not learned. Give a log "
            "that has the requests too, name their field with --prompt-column, or leave out --data."
        )
    notes.warn()


def _key(passage: Document) -> int:
    if not passage.messages:
        return fingerprint(passage.text.strip())
    # Only the prompt of a logged answer is used, so the prompt is what must not stand on both sides.
    return fingerprint(json.dumps(passage.request if passage.logged else passage.messages, default=str))


def _hold_out(source: Source, split: str, wanted: Sequence[str], taken: set[int]) -> dict[str, list[Document]]:
    """The passages with the lowest hashes: a fair sample that depends on no seed and no order."""
    usable = (passage for passage in passages(source.documents(split)) if not passage.messages or has_prompt(passage))
    keys = np.setdiff1d(np.fromiter(map(_key, usable), dtype=np.int64), list(taken))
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
        if checked < _MOST_CHECKED_FOR_LOOPS and not (document.messages or document.by_model):
            checked += 1
            looping += find_loop(document.text) is not None
        yield document
    if looping:
        logger.warning("%d of the first %d training texts loop themselves, and teach looping.", looping, checked)

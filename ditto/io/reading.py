"""The one reader behind every command: a file, a folder or a hub data set becomes documents."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, Literal

from ditto.errors import DittoError, suggest
from ditto.io import formats
from ditto.io.files import MAX_RECORD_CHARACTERS, data_files, format_of, is_encodable
from ditto.io.formats import Record
from ditto.options import Options, option

logger = logging.getLogger(__name__)

MAX_NESTING = 32

_TEXT_COLUMNS = (
    *("text", "content", "body", "document", "article", "sentence", "paragraph"),
    *("prediction", "generation", "generated_text", "continuation", "completion", "response", "output", "summary"),
)
_REFERENCE_COLUMNS = ("reference", "references", "reference_text", "target", "highlights")
_CHAT_COLUMNS = ("messages", "conversations")
_INSTRUCTION_PAIRS = (("instruction", "output"), ("instruction", "response"), ("prompt", "completion"))
_SUMMARY_PAIRS = (("article", "highlights"), ("document", "summary"), ("text", "summary"), ("source", "target"))
_OTHER_PAIRS = (("prompt", "response"), ("question", "answer"), ("input", "output"))
_ROLES = {"human": "user", "gpt": "assistant"}
_SPLIT_WORDS = {"test": "test", "valid": "validation", "validation": "validation", "val": "validation"}

Message = dict[str, str]
Purpose = Literal["texts", "references", "causal", "seq2seq"]


@dataclass(frozen=True)
class ReadOptions(Options):
    column: str | None = option(None, "The column that holds the text; a.b reaches into nested JSON.")
    prompt_column: str | None = option(None, "The column of prompts or articles that --column answers.")
    encoding: str | None = option(None, "The files' encoding. Unset: UTF-8, or what a byte order mark says.")
    layout: Literal["auto", "lines", "paragraphs", "wrapped", "whole"] = option(
        "auto", "What one text is in a plain file. auto: a line, or a paragraph if the file is hard-wrapped."
    )
    subset: str | None = option(None, "The configuration of a hub data set, such as wikitext-103-raw-v1.")


@dataclass(frozen=True)
class Document:
    """A text, or else a conversation. An article with its summary is a conversation of two turns."""

    text: str = ""
    messages: tuple[Message, ...] = ()
    continued: bool = False  # a line of a longer text, which the next document goes on with


class Source:
    """A file, a folder or a hub data set, read lazily and as often as needed."""

    def __init__(self, name: str, options: ReadOptions | None = None, purpose: Purpose = "texts") -> None:
        self.name, self.options, self.purpose = name, options or ReadOptions(), purpose
        path = Path(name).expanduser()
        self.files = data_files(path) if name and path.exists() else []
        self._parts: list[tuple[str, Callable[[], Iterable[Record]], bool]] = [
            (_split_of(file.relative_to(path)), partial(self._file_records, file), format_of(file) in ("text", None))
            for file in self.files
        ] or [(_split_of(Path(split)), records, False) for split, records in self._hub_splits().items()]
        if purpose == "seq2seq":
            self._keep_parts_with_pairs()

    @property
    def splits(self) -> set[str]:
        """Which of train, validation and test the names of the files or hub splits mention."""
        return {split for split, *_ in self._parts}

    def slots(self, split: str | None = None) -> Iterator[Document | None]:
        """A document per record, and None where the record's text is missing."""
        for part_split, records, is_plain in self._parts:
            if split in (None, part_split):
                interpreter = _Interpreter(self.options, self.purpose, is_plain)
                yield from map(interpreter.document, records())

    def documents(self, split: str | None = None) -> Iterator[Document]:
        missing = 0
        for document in self.slots(split):
            if document is None:
                missing += 1
            else:
                yield document
        if missing:
            logger.warning("%s: left out %d records whose text is missing.", self.name, missing)

    def _keep_parts_with_pairs(self) -> None:
        """A folder of articles and summaries often holds other files too, such as a system's outputs."""

        def has_pairs(records: Callable[[], Iterable[Record]], is_plain: bool) -> bool:
            documents = map(_Interpreter(self.options, self.purpose, is_plain).document, records())
            return bool(next(filter(None, documents), Document()).messages)

        paired = [has_pairs(records, is_plain) for _, records, is_plain in self._parts]
        if any(paired):
            self._parts = list(compress(self._parts, paired))
            for file in compress(self.files, (not has for has in paired)):
                logger.warning("Passing over %s, which holds no pairs of source and target.", file)

    def _file_records(self, path: Path) -> Iterator[Record]:
        encoding = self.options.encoding
        match format_of(path):
            case "jsonl":
                return formats.jsonl_records(path, encoding)
            case "json":
                return formats.json_records(path, encoding)
            case "parquet":
                return formats.parquet_records(path)
            case "csv":
                known = (*_TEXT_COLUMNS, *_REFERENCE_COLUMNS, *_CHAT_COLUMNS, "answer")
                column = self.options.column
                return formats.csv_records(path, encoding, [column.strip().lower()] if column else known)
        return formats.text_records(path, encoding, self.options.layout)

    def _hub_splits(self) -> dict[str, Callable[[], Iterable[Record]]]:
        path = Path(self.name)
        looks_like_hub_name = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", self.name) and not path.suffix[1:].isalpha()
        if not looks_like_hub_name or (path.parent.name and path.parent.exists()):
            raise DittoError(f"No such file or folder: {self.name}. Check the path.")
        import datasets  # slow to import, and local files do not need it

        try:
            splits = datasets.load_dataset(self.name, self.options.subset)
        except Exception as error:  # the hub's client raises many unrelated types
            raise DittoError(
                f"{self.name} is no file or folder, and could not be loaded as a hub data set: "
                f"{str(error).strip().splitlines()[0]} Check the name, --subset and the network."
            ) from error

        def records(split: str) -> Iterator[Record]:
            for number, row in enumerate(splits[split], start=1):
                yield Record(f"{self.name}, {split} row {number}", row)

        return {split: partial(records, split) for split in splits}


def _split_of(path: Path) -> str:
    words = re.findall("[a-z]+", str(path).lower())
    return "train" if "train" in words else next((_SPLIT_WORDS[w] for w in words if w in _SPLIT_WORDS), "train")


class _Interpreter:
    """Turns one file's records into documents. The first record with any content settles the columns."""

    def __init__(self, options: ReadOptions, purpose: Purpose, is_plain: bool) -> None:
        self._options, self._purpose, self._is_plain = options, purpose, is_plain
        self._columns: tuple[str, ...] = ()

    def document(self, record: Record) -> Document | None:
        try:
            return self._interpret(record.value)
        except DittoError as error:
            raise DittoError(f"{record.where}: {error}") from None

    def _interpret(self, value: Any) -> Document | None:
        if value is None or value == {}:
            return None
        if not isinstance(value, dict):
            return Document(_text(value), continued=self._is_plain)
        cells = dict(_flatten(value))
        if not self._columns and not any(isinstance(cell, str | list) for cell in cells.values()):
            return None
        self._columns = self._columns or self._choose_columns(cells)
        values = [cells.get(column) for column in self._columns]
        if None in values:
            return None
        if self._columns[0] in _CHAT_COLUMNS:
            messages = _messages(values[0])
            if self._purpose in ("texts", "references"):
                return Document(messages[-1]["content"])
            return Document(messages=messages)
        if len(values) == 1:
            text = _text(values[0])
            # Hub copies of a text file, such as WikiText, keep each line's break.
            is_line = self._purpose == "causal" and text.endswith("\n")
            return Document(text[:-1] if is_line else text, continued=is_line)
        prompt, answer = values
        if self._columns[0] == "instruction" and (context := cells.get("input") or cells.get("context")):
            prompt = f"{_text(prompt)}\n\n{_text(context)}"
        return Document(messages=(*_turns("user", prompt), *_turns("assistant", answer)))

    def _choose_columns(self, cells: dict[str, Any]) -> tuple[str, ...]:
        named = [name.strip().lower() for name in (self._options.prompt_column, self._options.column) if name]
        for name in named:
            if name not in cells:
                raise DittoError(f"there is no column {name!r}. {suggest(name, cells)}")
        if self._options.column:
            return tuple(named)
        if named:
            raise DittoError("--prompt-column needs --column, the column of answers.")
        if chats := [name for name in _CHAT_COLUMNS if name in cells]:
            return (chats[0],)
        if self._purpose in ("causal", "seq2seq"):
            summaries = _SUMMARY_PAIRS if self._purpose == "seq2seq" else ()
            for pair in (*_INSTRUCTION_PAIRS, *summaries, *_OTHER_PAIRS):
                if set(pair) <= cells.keys():
                    return pair
        likely = [name for name in _REFERENCE_COLUMNS if name in cells] if self._purpose == "references" else []
        likely = likely or [name for name in _TEXT_COLUMNS if name in cells]
        likely = likely or [name for name, cell in cells.items() if isinstance(cell, str)]
        if len(likely) != 1:
            flag = "--reference-column" if self._purpose == "references" else "--column"
            raise DittoError(f"cannot tell which column holds the text: {', '.join(likely or cells)}. Use {flag}.")
        return (likely[0],)


def _flatten(record: dict[str, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    if depth > MAX_NESTING:
        raise DittoError(f"nested deeper than the limit of {MAX_NESTING} levels.")
    for key, value in record.items():
        name = prefix + key.strip().lower()
        if isinstance(value, dict):
            yield from _flatten(value, f"{name}.", depth + 1)
        else:
            yield name, value


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise DittoError(f"expected a text and found {type(value).__name__}. Mend it, or choose another --column.")
    if len(value) > MAX_RECORD_CHARACTERS:
        raise DittoError(f"longer than the limit of {MAX_RECORD_CHARACTERS:,} characters.")
    if not is_encodable(value):
        raise DittoError("holds half of a surrogate pair, which is not text. Mend or remove it.")
    return value


def _turns(role: str, value: Any) -> tuple[Message, ...]:
    return _messages(value) if isinstance(value, list) else ({"role": role, "content": _text(value)},)


def _messages(value: Any) -> tuple[Message, ...]:
    try:
        turns = json.loads(value) if isinstance(value, str) else value
        lowered = [{key.lower(): item for key, item in turn.items()} for turn in turns]
        pairs = [(turn.get("role") or turn["from"], turn.get("content", turn.get("value"))) for turn in lowered]
        messages = [(_ROLES.get(role.lower(), role.lower()), content) for role, content in pairs]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        messages = []
    if not messages:
        raise DittoError('a conversation must be a list of {"role": …, "content": …}.')
    return tuple({"role": role, "content": _text(content)} for role, content in messages)

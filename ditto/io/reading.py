"""The one reader behind every command: a file, a folder or a hub data set becomes documents."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress, islice
from pathlib import Path
from typing import Literal, NamedTuple

from ditto.errors import DittoError
from ditto.io import formats
from ditto.io.columns import HEADER_NAMES, Purpose, is_one_record
from ditto.io.document import Document
from ditto.io.files import data_files, format_of, printable
from ditto.io.formats import Record
from ditto.io.hub import hub_splits
from ditto.io.interpreter import Interpreter
from ditto.io.messages import Message, are_turns
from ditto.io.replies import replies
from ditto.io.streams import join_streams
from ditto.options import Options, option

__all__ = ["Document", "Message", "ReadOptions", "Source"]

logger = logging.getLogger(__name__)

_SAMPLE_RECORDS = 100
_SPLIT_WORDS = {"test": "test", **dict.fromkeys(["validation", "valid", "val", "dev", "eval"], "validation")}


@dataclass(frozen=True)
class ReadOptions(Options):
    """How a source is read, where its files leave that open."""

    column: str | None = option(None, "The column that holds the text; a.0.b reaches into nested JSON and lists.")
    prompt_column: str | None = option(None, "The column of prompts, or of the articles that --column summarises.")
    encoding: str | None = option(None, "The files' encoding. Unset: UTF-8, or what a byte order mark says.")
    layout: Literal["auto", "lines", "paragraphs", "wrapped", "whole", "prompts"] = option(
        "auto",
        "What one text is in a plain file. auto: a line, or a paragraph if the file is hard-wrapped. "
        "prompts: each line is a prompt to answer.",
    )
    subset: str | None = option(None, "The configuration of a hub data set, such as wikitext-103-raw-v1.")
    streaming: bool = option(False, "Fetch only the rows of a hub data set that are read, and download no split whole.")


class _Part(NamedTuple):
    """A file, or a split of a hub data set."""

    split: str
    records: Callable[[], Iterable[Record]]
    is_plain: bool = False


class Source:
    """A file, a folder or a hub data set, read lazily and as often as needed.

    For the purposes "texts" and "references", a conversation also has its last reply as its `text`.

    Attributes:
        fields: the fields that were read so far, as paths with what each was taken for.
    """

    def __init__(self, name: str, options: ReadOptions | None = None, purpose: Purpose = "texts") -> None:
        self.name, self.options, self.purpose = name, options or ReadOptions(), purpose
        self.fields: dict[str, str] = {}
        path = Path(name).expanduser()
        self.files = data_files(path) if name and path.exists() else []
        self._parts = [self._file_part(file, _split_of(file.relative_to(path))) for file in self.files] or [
            _Part(_split_of(Path(split)), records)
            for split, records in hub_splits(name, self.options.subset, self.options.streaming).items()
        ]
        if purpose == "seq2seq":
            self._keep_parts_with_pairs()

    @property
    def splits(self) -> set[str]:
        """Which of train, validation and test the names of the files or hub splits mention."""
        return {part.split for part in self._parts}

    def describe_fields(self) -> str:
        """Such as "question as prompt, response as answer"."""
        return printable(", ".join(f"{path} as {use}" for path, use in self.fields.items())) or "plain text"

    def slots(self, split: str | None = None) -> Iterator[Document | None]:
        """A document per record, and None where the record's text is missing."""
        for part in self._parts:
            if split in (None, part.split):
                yield from self._read(part)

    def documents(self, split: str | None = None) -> Iterator[Document]:
        missing = 0
        for document in self.slots(split):
            if document is None:
                missing += 1
            else:
                yield document
        if missing:
            logger.warning("%s: left out %d records whose text is missing.", printable(self.name), missing)

    def _read(self, part: _Part) -> Iterator[Document | None]:
        records = join_streams(part.records())
        head = list(islice(records, _SAMPLE_RECORDS))
        sample = [record.value for record in head if isinstance(record.value, dict) and record.value]
        interpreter = Interpreter(sample, self.purpose, self.options.column, self.options.prompt_column)
        for where, value in chain(head, records):
            try:
                document = interpreter.document(value)
            except DittoError as error:
                raise DittoError(printable(f"{where}: {error}")) from None
            self.fields |= interpreter.read
            yield document and self._finished(document, where, part.is_plain)

    def _finished(self, document: Document, where: str, is_plain: bool) -> Document | None:
        if not document.messages:
            if self.options.layout == "prompts" and self.purpose == "causal" and not self.fields:
                return Document(messages=({"role": "user", "content": document.text},), where=where)
            return replace(document, where=where, continued=document.continued or is_plain)
        if self.purpose == "causal":
            return replace(document, where=where)
        if self.purpose == "seq2seq":
            return replace(document, where=where) if document.answer is not None and document.request else None
        written = replies(document.messages)
        if not written or (document.logged and document.answer is None):
            return None
        return replace(document, where=where, text=written[-1].text)

    def _keep_parts_with_pairs(self) -> None:
        """A folder of articles and summaries often holds other files too, such as a system's outputs."""
        paired = [bool(next(filter(None, self._read(part)), Document()).messages) for part in self._parts]
        self.fields = {}
        if any(paired):
            self._parts = list(compress(self._parts, paired))
            for file in compress(self.files, (not has for has in paired)):
                logger.warning("Passing over %s, which holds no pairs of source and target.", printable(file))

    def _file_part(self, path: Path, split: str) -> _Part:
        options, kind = self.options, format_of(path) or "text"
        if kind == "text" and options.layout == "auto" and formats.holds_json(path, options.encoding):
            kind = "jsonl"
        named = [name.strip().lower() for name in (options.column, options.prompt_column) if name]
        header_names = [*named, *(name.partition(".")[0] for name in named)] or HEADER_NAMES
        layout = "lines" if options.layout == "prompts" else options.layout
        readers: dict[str, Callable[[], Iterable[Record]]] = {
            "text": partial(formats.text_records, path, options.encoding, layout),
            "jsonl": partial(formats.jsonl_records, path, options.encoding, _is_one_record),
            "json": partial(formats.json_records, path, options.encoding, _is_one_record),
            "csv": partial(formats.csv_records, path, options.encoding, header_names),
            "parquet": partial(formats.parquet_records, path),
            "arrow": partial(formats.arrow_records, path),
        }
        return _Part(split, readers[kind], is_plain=kind == "text")


def _is_one_record(content: object) -> bool:
    if isinstance(content, list):  # the turns of one conversation
        return are_turns(content) and any(isinstance(turn, dict) and turn.get("role") == "user" for turn in content)
    return not isinstance(content, dict) or is_one_record(content)


def _split_of(path: Path) -> str:
    words = re.findall("[a-z]+", str(path).lower())
    named = {_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS}
    return "train" if "train" in words else min(named, default="train")

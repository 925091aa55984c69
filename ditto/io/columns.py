"""Which of a file's columns hold the text, the prompt and the answer. What is unclear is refused."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import regex

from ditto.errors import DittoError, suggest
from ditto.io.fields import as_path, leaves, lookup, lowered, unpacked
from ditto.io.messages import REASONING_FIELDS, are_turns
from ditto.io.servers import find_response
from ditto.text.words import UNSPACED

Purpose = Literal["texts", "references", "causal", "seq2seq"]

CHATS = ("messages", "conversations", "conversation", "chat", "dialog", "dialogue", "turns")
PROMPTS = ("instruction", "prompt", "question", "query", "problem", "input", "inputs", "request", "user")
SYSTEM_PROMPTS = ("system", "system_prompt", "system_message", "instructions")
# A column of one of these names holds what a model wrote.
MODEL_OUTPUTS = (
    *("model_answer", "model_output", "model_response", "prediction", "generation", "generated_text", "output_text"),
    *("outputs", "responses", "completions", "generations", "predictions"),
)
ANSWERS = ("completion", "response", "output", "continuation")

_TEXTS = ("text", "content", "body", "document", "article", "sentence", "paragraph", "summary")
_RIGHT_ANSWERS = ("chosen", "answer", "assistant", "reply", "solution", "instances.0.output")
REFERENCES = ("reference", "references", "reference_text", "target", "highlights")
_INSTRUCTION_PAIRS = (("instruction", "output"), ("instruction", "response"), ("prompt", "completion"))
_SUMMARY_PAIRS = (("article", "highlights"), ("document", "summary"), ("text", "summary"), ("source", "target"))
_OTHER_PAIRS = (("prompt", "response"), ("question", "answer"), ("input", "output"))
_CONTEXTS = (*SYSTEM_PROMPTS, "history", "context", "tools", "rejected", *REASONING_FIELDS)
_METADATA = regex.compile(
    r"(^|[._ -])(ids?|uuid|key|index|name|model|object|role|type|kind|status|error|reason|url|path|file|filename|date"
    r"|time|timestamp|created|at|version|fingerprint|hash|lang|language|labels?|tags?|category|topic|split|source"
    r"|author|licen[cs]e|notes?|agent|level)(\.0)?$|(^|\.)(meta|metadata|error|headers|usage)\."
)
_PROSE = regex.compile(rf"\p{{L}}\S*\s+\S*\p{{L}}|[{UNSPACED}]{{2}}")

HEADER_NAMES = (*_TEXTS, *ANSWERS, *MODEL_OUTPUTS, *_RIGHT_ANSWERS, *REFERENCES, *CHATS[:3], *PROMPTS[:5])


@dataclass(frozen=True)
class Columns:
    """Paths into a record. `prompt` may hold a whole conversation, and an `answer` with no prompt is a plain text."""

    prompt: str | None = None
    answer: str | None = None


def is_one_record(content: dict[str, Any]) -> bool:
    """Whether a JSON document is a record itself, and not a wrapper of records or an object of columns."""
    fields = lowered(content)
    if any(isinstance(fields.get(name), str) for name in ("text", *ANSWERS, *MODEL_OUTPUTS, "chosen", "answer")):
        return True
    if "messages" in fields or any(are_turns(fields.get(name)) for name in (*CHATS, *PROMPTS)):
        return True
    lists = [value for value in fields.values() if isinstance(value, list) and value]
    wraps_records = any(isinstance(value[0], dict) for value in lists)
    has_prompt = any(isinstance(fields.get(name), str) for name in PROMPTS)
    is_list_of_outputs = fields.keys() == {"outputs"}
    return (has_prompt and not wraps_records) or (find_response(fields) is not None and not is_list_of_outputs)


class Sample:
    """A file's first records, which together settle its columns."""

    def __init__(self, records: Sequence[dict[str, Any]]) -> None:
        self._records = records
        self._leaves: dict[str, list[Any]] = {}
        for record in records:
            for path, value in leaves(record):
                self._leaves.setdefault(path, []).append(value)

    def columns(self, purpose: Purpose, column: str | None, prompt_column: str | None) -> Columns:
        answer, prompt = (self.named(name) if name else None for name in (column, prompt_column))
        is_training = purpose in ("causal", "seq2seq")
        if answer and self._holds_chats(answer):
            return Columns(answer)
        if answer:
            return Columns(prompt or (None if is_training else self.prompt_column(answer)), answer)
        if is_training and not prompt and not self._chat():
            summaries = _SUMMARY_PAIRS if purpose == "seq2seq" else ()
            for pair in (*_INSTRUCTION_PAIRS, *summaries, *_OTHER_PAIRS, ("text", "code")):
                if all(map(self._has, pair)):
                    return Columns(*pair)
        return self._guess(purpose, prompt or self.prompt_column(), is_named=bool(prompt))

    def _guess(self, purpose: Purpose, prompt: str | None, is_named: bool) -> Columns:
        is_chat = prompt is not None and self._holds_chats(prompt)
        is_paired = is_chat or (prompt is not None and purpose in ("causal", "seq2seq"))
        written = (*MODEL_OUTPUTS, *ANSWERS)
        ranks = (
            [written, _RIGHT_ANSWERS] + [_TEXTS] * (not is_chat) if is_paired else [written + _TEXTS, _RIGHT_ANSWERS]
        )
        for names in [REFERENCES, *ranks] if purpose == "references" else ranks:
            if found := [name for name in names if name != prompt and self._has(name)]:
                answer = self._only(found, purpose)
                # Some data sets have a column in which prompt and answer are joined already.
                return Columns(None if is_paired and self._contains(answer, prompt) else prompt, answer)
        if is_chat:
            return Columns(prompt)
        others = self._prose()
        if prompt and others and not is_named:  # they may be its answers, or only notes on it
            raise self._unclear([prompt, *others], purpose)
        if prompt:
            return Columns(prompt)
        nested = [path for path in others if path.rpartition(".")[2] in (*_TEXTS, *written)]
        return Columns(answer=self._only(nested or others, purpose))

    def prompt_column(self, besides: str | None = None) -> str | None:
        """The column of conversations, or else the first that is named like a prompt."""
        names = [name for name in (*PROMPTS, "prompts") if name != besides and self._has(name)]
        # OpenAI's requests have a `user` too, which is an id.
        return self._chat() or next((name for name in names if name != "user" or self._has("assistant")), None)

    def _chat(self) -> str | None:
        named = [name for name in CHATS[:2] if self._has(name)]
        fields = dict.fromkeys(name for record in self._records for name in lowered(record))
        others = [name for name in fields if name not in (*_CONTEXTS, *PROMPTS, "chosen") and self._holds_chats(name)]
        return next(iter(named), others[0] if len(others) == 1 else None)

    def _holds_chats(self, path: str) -> bool:
        values = (unpacked(lookup(record, path)) for record in self._records)
        return path in CHATS[:2] or any(are_turns(value) and path not in (*ANSWERS, *MODEL_OUTPUTS) for value in values)

    def _has(self, name: str) -> bool:
        """Whether the column is there, and holds texts or nothing at all. `{"answer": 4}` has no text to read."""
        values = self._leaves.get(name, [])
        inner = (f"{name}.0", *(f"{name}{step}.{key}" for step in ("", ".0") for key in ("role", "from", "text")))
        is_filled = any(isinstance(value, str) for value in values) or any(path in self._leaves for path in inner)
        is_listed = any(path.startswith(f"{name}.0.") for path in self._leaves) and name in (*CHATS, *MODEL_OUTPUTS)
        return is_filled or is_listed or (bool(values) and all(value in (None, []) for value in values))

    def _contains(self, answer: str, prompt: str | None) -> bool:
        pairs = [(lookup(record, answer), lookup(record, prompt or answer)) for record in self._records]
        return answer in _TEXTS and all(isinstance(part, str) and part in str(whole) for whole, part in pairs)

    def _prose(self) -> list[str]:
        """The fields of unknown meaning that may hold texts."""
        is_lone = len(self._leaves) == 1
        return [
            path
            for path, values in self._leaves.items()
            if path.partition(".")[0] not in (*PROMPTS, "prompts", *_CONTEXTS, "kwargs")
            and not _METADATA.search(path)
            and any(isinstance(value, str) and (is_lone or _PROSE.search(value[:500])) for value in values)
        ]

    def named(self, name: str) -> str:
        path = as_path(name)
        if path not in self._leaves and all(lookup(record, path) is None for record in self._records):
            raise DittoError(f"there is no column {path!r}. {suggest(path, self._leaves)}")
        return path

    def _only(self, found: list[str], purpose: Purpose) -> str:
        filled = [name for name in found if any(lookup(record, name) is not None for record in self._records)]
        found = filled or found
        if len(found) != 1:
            raise self._unclear(found or list(self._leaves), purpose)
        return found[0]

    def _unclear(self, candidates: list[str], purpose: Purpose) -> DittoError:
        flags = {"texts": "--column", "references": "--reference-column"}
        flag = flags.get(purpose, "--column for a text or an answer, and --prompt-column for a prompt")
        return DittoError(f"cannot tell which column holds the text: {', '.join(candidates)}. Use {flag}.")

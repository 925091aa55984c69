"""One file's records as documents."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ditto.errors import DittoError
from ditto.io.columns import ANSWERS, MODEL_OUTPUTS, REFERENCES, SYSTEM_PROMPTS, Columns, Purpose, Sample
from ditto.io.document import Document
from ditto.io.fields import as_text, first_of, lookup, lowered, unpacked
from ditto.io.messages import Message, are_turns, conversation, is_turn, said, tool_schemas
from ditto.io.servers import Choice, find_request, find_response

_IDS = ("custom_id", "id", "request_id", "uuid", "task_id", "key")
_LOG_FIELDS = ("finish_reason", "stop_reason", "done_reason", "usage", "completion_tokens")
_MODEL_FIELDS = ("model", "model_name", "model_id", "generator")


class Interpreter:
    """A server's form is known record by record. Other records are read by the columns that `sample` settles.

    Attributes:
        read: the fields that were read so far, as paths with what each was taken for.
    """

    def __init__(
        self, sample: Sequence[dict[str, Any]], purpose: Purpose, column: str | None, prompt_column: str | None
    ) -> None:
        self._records, self._purpose, self._column, self._prompt_column = sample, purpose, column, prompt_column
        self.read: dict[str, str] = {}

    def document(self, value: Any) -> Document | None:
        """None where the record's text is missing."""
        if value is None or value in ({}, []):
            return None
        is_lone_turn = is_turn(value) and "role" in value and not self._column and not find_response(value)
        if are_turns(value) or is_lone_turn:
            self.read["content"] = "conversation"
            return Document(messages=conversation([value] if is_lone_turn else value))
        if not isinstance(value, dict):
            return Document(as_text(value))
        fields = lowered(value)
        document = self._from_columns(fields) if self._column else self._from_any_form(fields)
        if document is None:
            return None
        identifier = next((fields[name] for name in _IDS if isinstance(fields.get(name), str | int)), None)
        return replace(document, id=None if identifier is None else str(identifier))

    @cached_property
    def _sample(self) -> Sample:
        return Sample(self._records)

    @cached_property
    def _columns(self) -> Columns:
        return self._sample.columns(self._purpose, self._column, self._prompt_column)

    @cached_property
    def _prompts_of_log(self) -> str | None:
        return self._sample.named(self._prompt_column) if self._prompt_column else self._sample.prompt_column()

    @cached_property
    def _is_log(self) -> bool:
        return any(_is_exchange(record) for record in self._records)

    def _from_any_form(self, fields: dict[str, Any]) -> Document | None:
        if self._purpose == "references" and (not self._is_log or fields.keys() & set(REFERENCES)):
            return self._from_columns(fields)
        response, request = find_response(fields), None if self._prompt_column else find_request(fields)
        if not (response or request or self._is_log):
            return self._from_columns(fields)
        if response:
            self.read[response.path] = "answer"
            choices = response.choices
        else:  # a request that failed, one that waits in a batch file, or one with its answer as a plain text
            name = next((name for name in (*MODEL_OUTPUTS, *ANSWERS) if isinstance(fields.get(name), str | list)), None)
            choices = self._choices(fields, name)
        if request:
            self.read[request.path] = "prompt"
            asked = _with_context(_turns(request.asked), request.fields)
        else:
            asked = self._asked(fields, self._prompts_of_log)
        return _exchange(asked, choices, tool_schemas(request.fields if request else fields), logged=True)

    def _from_columns(self, fields: dict[str, Any]) -> Document | None:
        prompt, answer = self._columns.prompt, self._columns.answer
        is_output = answer is not None and answer.partition(".")[0] in MODEL_OUTPUTS
        logged = is_output or any(fields.get(name) for name in _LOG_FIELDS) or (bool(self._column) and self._is_log)
        by_model = logged or any(fields.get(name) for name in _MODEL_FIELDS)
        value = lookup(fields, answer) if answer else None
        is_plain = not prompt and not (logged and not self._column) and not first_of(fields, ("reasoning_content",))
        if answer and is_plain and isinstance(value, str):
            self.read[answer] = "text"
            # Hub copies of a text file, such as WikiText, keep each line's break.
            is_line = self._purpose == "causal" and value.endswith("\n")
            text = as_text(value[:-1] if is_line else value)
            return Document(text, continued=is_line, by_model=by_model or answer in ANSWERS)
        asked = self._asked(fields, prompt)
        is_chat = bool(prompt) and are_turns(unpacked(lookup(fields, prompt or "")))
        is_answered = is_chat and asked and asked[-1]["role"] == "assistant" and not self._column
        choices = [] if is_answered else self._choices(fields, answer)
        # A data set keeps its answer among the messages, and a log keeps it beside them.
        logged = logged or bool(choices and prompt == "messages" and answer == "response")
        document = _exchange(asked, choices, tool_schemas(fields), logged)
        joint = None if is_chat else "" if answer in ("completion", "continuation") else "\n"
        return document and replace(document, by_model=by_model or logged, joint=joint)

    def _asked(self, fields: dict[str, Any], path: str | None) -> tuple[Message, ...]:
        value = lookup(fields, path) if path else None
        if path is None or value in (None, []):
            return ()
        is_chat = are_turns(unpacked(value)) or path in ("messages", "conversations")
        self.read[path] = "conversation" if is_chat else "prompt"
        if is_chat:
            return _with_context(conversation(value), fields)
        if isinstance(value, list) and all(isinstance(token, int) for token in value):
            return ()  # tokens of an unknown vocabulary
        question = said("user", value)["content"]
        for name in ("input", "instances.0.input", "context") if path == "instruction" else ("context",):
            context = lookup(fields, name) if name != path else None
            passages = [item for item in (context if isinstance(context, list) else [context]) if isinstance(item, str)]
            if any(passages):
                self.read[name] = "context"
                question = "\n\n".join([question, *map(as_text, passages)])
        return _with_context((said("user", question),), fields)

    def _choices(self, fields: dict[str, Any], path: str | None) -> list[Choice]:
        value = lookup(fields, path) if path else None
        if path is None or value is None:
            return []
        self.read[path] = "answer"
        if are_turns(value):
            return [conversation(value)]
        is_parts = isinstance(value, list) and all("type" in lowered(part) for part in value)
        answers = value if isinstance(value, list) and not is_parts else [value]
        return [choice for answer in answers if answer not in (None, []) for choice in _answer(answer, fields)]


def _is_exchange(record: dict[str, Any]) -> bool:
    try:
        return bool(find_response(record) or find_request(record))
    except DittoError:  # a broken response, which is reported with its own line
        return True


def _answer(value: Any, beside: dict[str, Any]) -> list[Choice]:
    if not isinstance(value, dict):
        return [(said("assistant", value, beside),)]
    if response := find_response(value):
        return response.choices
    fields = lowered(value)
    names = [name for name in ("content", "text", *MODEL_OUTPUTS, *ANSWERS) if name in fields]
    if not names and not is_turn(value):
        raise DittoError(f"expected an answer and found {', '.join(fields)}. Reach into it with --column a.b.")
    return [(said("assistant", first_of(fields, names), fields),)]


def _turns(asked: Any) -> tuple[Message, ...]:
    return conversation(asked) if are_turns(asked) else (said("user", asked),)


def _with_context(turns: tuple[Message, ...], fields: dict[str, Any]) -> tuple[Message, ...]:
    """The turns after the system prompt and the history that stand beside them."""
    history = unpacked(fields.get("history"))
    if history and len(turns) == 1:
        turns = (*conversation(history), *turns)
    system = first_of(fields, SYSTEM_PROMPTS)
    if isinstance(system, str | list) and turns and turns[0]["role"] != "system":
        turns = (said("system", system), *turns)
    return turns


def _exchange(
    asked: tuple[Message, ...], choices: list[Choice], tools: tuple[dict[str, Any], ...], logged: bool
) -> Document | None:
    # Preference data often repeats the prompt inside each answer.
    chats = [choice if any(turn["role"] == "user" for turn in choice) else asked + choice for choice in choices]
    documents = [
        Document(messages=chat, tools=tools, logged=logged, by_model=logged) for chat in chats or [asked] if chat
    ]
    return replace(documents[0], other_choices=tuple(documents[1:])) if documents else None

"""Requests and responses as servers and batch APIs save them. They are known by their shape, record by record."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ditto.io.fields import first_of, lowered, unpacked
from ditto.io.messages import Message, are_turns, conversation, is_turn, said

_REQUESTS = ("request", "request_body", "req", "body", "payload", "params", "kwargs", "input", "inputs")
_RESPONSES = ("response", "response_body", "res", "body", "result", "output", "completion")
_REQUEST_FIELDS = ("messages", "contents", "prompt", "input", "inputs")
_LLAMA_CPP_FIELDS = ("tokens_predicted", "stop_type", "stopped_eos", "generation_settings", "id_slot")
_DEEPEST_ENVELOPE = 3

Choice = tuple[Message, ...]


class Response(NamedTuple):
    path: str
    choices: list[Choice]


class Request(NamedTuple):
    path: str
    asked: Any
    fields: dict[str, Any]


def find_response(record: dict[str, Any]) -> Response | None:
    for prefix, fields in _envelopes(record, _RESPONSES):
        if response := _response(fields, is_wrapped=bool(prefix)):
            return Response(prefix + response.path, response.choices)
    return None


def find_request(record: dict[str, Any]) -> Request | None:
    """A request that is wrapped in the record, as in a batch file or a proxy's log."""
    for prefix, fields in _envelopes(record, _REQUESTS):
        if prefix.partition(".")[0] in _REQUESTS:
            for name in _REQUEST_FIELDS:
                if fields.get(name) and isinstance(fields[name], str | list):
                    return Request(prefix + name, fields[name], fields)
    return None


def _envelopes(
    record: Any, packed: tuple[str, ...], prefix: str = "", depth: int = 0
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The record and the objects inside it, with their paths. Fields named in `packed` may hold JSON as a text."""
    fields = lowered(record)
    yield prefix, fields
    for name, value in fields.items() if depth < _DEEPEST_ENVELOPE else ():
        inner = unpacked(value) if name in packed else value
        # An answer may itself be JSON. A logged body differs in that it names its model or its choices.
        is_body = inner is value or lowered(inner).keys() & {"model", "choices", "messages"}
        if isinstance(inner, dict) and is_body:
            yield from _envelopes(inner, packed, f"{prefix}{name}.", depth + 1)


def _response(fields: dict[str, Any], is_wrapped: bool) -> Response | None:
    # OpenAI's chat and text completions, vLLM's offline outputs and Gemini's candidates
    for name in ("choices", "outputs", "candidates"):
        listed = unpacked(fields.get(name))
        choices = list(map(lowered, listed)) if isinstance(listed, list) else []
        if choices and all(map(_is_choice, choices)):
            inner = next(key for key in ("message", "text", "content") if key in choices[0])
            return Response(f"{name}.{inner}", list(map(_choice, choices)))
    items = fields.get("output")
    if are_turns(items) and any("type" in lowered(item) for item in items or ()):  # OpenAI's Responses
        return Response("output", [conversation(items)])
    if is_turn(fields.get("message")) and _is_assistant(fields["message"]):  # Ollama's chat
        return Response("message", [conversation([fields["message"]])])
    if isinstance(fields.get("response"), str) and ("done" in fields or "done_reason" in fields):  # Ollama's generate
        return Response("response", [(said("assistant", fields["response"], fields),)])
    is_llama_cpp = any(name in fields for name in _LLAMA_CPP_FIELDS) or isinstance(fields.get("stop"), bool)
    is_anthropic = fields.get("type") == "message" and _is_assistant(fields)
    if "content" in fields and (is_llama_cpp or is_anthropic or (is_wrapped and "finish_reason" in fields)):
        return Response("content", [(said("assistant", fields["content"], fields),)])
    return None


def _is_assistant(message: Any) -> bool:
    return bool(lowered(message).get("role") == "assistant")


def _is_choice(choice: dict[str, Any]) -> bool:
    """The choices of a quiz have texts too, but with labels."""
    has_text = isinstance(choice.get("text"), str) and "label" not in choice
    return has_text or isinstance(choice.get("message"), dict) or "parts" in lowered(choice.get("content"))


def _choice(choice: dict[str, Any]) -> Choice:
    message = lowered(first_of(choice, ("message", "content"))) or choice
    return (said("assistant", first_of(message, ("content", "parts", "text", "refusal")), message),)

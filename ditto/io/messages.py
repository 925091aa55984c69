"""Turns as each API and data set spells them, brought into the one form that chat templates expect.

That is OpenAI's, except that `content` is always a text and a tool call's `arguments` are an object.
"""

import json
from typing import Any

from ditto.errors import DittoError
from ditto.io.fields import as_text, first_of, lowered, unpacked

Message = dict[str, Any]

REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")

_ROLES = {
    **dict.fromkeys(["human", "prompter"], "user"),
    **dict.fromkeys(["gpt", "chatgpt", "model", "bot", "ai", "bard", "bing"], "assistant"),
    **dict.fromkeys(["function", "observation", "function_response", "ipython"], "tool"),
    "developer": "system",
}
_CONTENT_FIELDS = ("content", "value", "text", "parts", "refusal")
_TEXT_PARTS = ("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal")
_RESPONSE_ITEMS = ("reasoning", "function_call", "function_call_output")


def is_turn(value: Any) -> bool:
    fields = lowered(value)
    has_content = any(name in fields for name in (*_CONTENT_FIELDS, "tool_calls", "function_call"))
    return (has_content and ("role" in fields or "from" in fields)) or fields.get("type") in _RESPONSE_ITEMS


def are_turns(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_turn, value))


def conversation(value: Any) -> tuple[Message, ...]:
    """A list of turns, or of [question, answer] pairs."""
    turns = unpacked(value)
    if not isinstance(turns, list):
        raise DittoError('a conversation must be a list of {"role": …, "content": …}.')
    messages: list[Message] = []
    for turn in turns:
        for message in _messages(turn):
            if messages and _goes_on(messages[-1], message, lowered(turn)):
                message = _merged(messages.pop(), message)
            messages.append(message)
    return tuple(messages)


def said(role: str, content: Any, beside: dict[str, Any] | None = None) -> Message:
    """One message. `beside` holds the fields next to its content, among which may be reasoning and tool calls."""
    fields = beside or {}
    text, thought, calls = _parts(content)
    message: Message = {"role": role, "content": text}
    extras: Message = {}
    if role == "assistant":
        stated = next((fields[name] for name in REASONING_FIELDS if isinstance(fields.get(name), str)), "")
        listed = unpacked(first_of(fields, ("tool_calls", "function_call"))) or []
        calls += map(_tool_call, listed if isinstance(listed, list) else [listed])
        extras = {"reasoning_content": thought or as_text(stated), "tool_calls": calls}
    elif role == "tool":
        extras = {"tool_call_id": first_of(fields, ("tool_call_id", "call_id")), "name": fields.get("name")}
    return message | {name: extra for name, extra in extras.items() if extra}


def tool_schemas(fields: dict[str, Any]) -> tuple[dict[str, Any], ...]:
    """The tools that a request offers, each as {"type": "function", "function": …}."""
    tools = unpacked(first_of(fields, ("tools", "functions")))
    schemas = []
    for tool in map(unpacked, tools if isinstance(tools, list) else []):
        if isinstance(tool, dict) and ("function" in tool or "name" in tool):
            flat = {"parameters" if key == "input_schema" else key: tool[key] for key in tool if key != "type"}
            schemas.append({"type": "function", "function": tool.get("function") or flat})
    return tuple(schemas)


def _messages(turn: Any) -> list[Message]:
    if isinstance(turn, list) and len(turn) == 2:
        return [said("user", turn[0]), said("assistant", turn[1])]
    fields = lowered(turn)
    match fields.get("type"):
        case "reasoning":
            thought, *_ = _parts(first_of(fields, ("content", "summary")))
            return [said("assistant", "", {"reasoning": thought})]
        case "function_call":
            return [said("assistant", "", {"function_call": fields})]
        case "function_call_output":
            return [said("tool", _result(fields.get("output")), fields)]
        case str(kind) if kind.endswith("_call"):  # a tool that the server ran by itself
            return []
    role, content = first_of(fields, ("role", "from")), first_of(fields, _CONTENT_FIELDS)
    if not isinstance(role, str):
        raise DittoError('a conversation must be a list of {"role": …, "content": …}.')
    role = _ROLES.get(role.lower(), role.lower())
    if role == "function_call":
        return [said("assistant", "", {"function_call": content})]
    parts = list(map(lowered, content)) if isinstance(content, list) else []
    if results := [part for part in parts if part.get("type") == "tool_result"]:
        return [said("tool", _result(part.get("content")), {"call_id": part.get("tool_use_id")}) for part in results]
    return [said(role, _result(content) if role == "tool" else content, fields)]


def _goes_on(last: Message, message: Message, turn: dict[str, Any]) -> bool:
    """The Responses API lists one turn's reasoning, text and calls as separate items."""
    is_only_reasoning = not last["content"] and "tool_calls" not in last
    return last["role"] == message["role"] == "assistant" and (is_only_reasoning or turn.get("type") == "function_call")


def _merged(first: Message, second: Message) -> Message:
    both = {name: first[name] + second[name] for name in first.keys() & second.keys() - {"role"}}
    return first | second | both


def _result(content: Any) -> Any:
    """A tool may return any JSON."""
    is_parts = isinstance(content, list) and all(lowered(part).get("type") in _TEXT_PARTS for part in content)
    return content if is_parts or isinstance(content, str | None) else json.dumps(content, ensure_ascii=False)


def _parts(content: Any) -> tuple[str, str, list[dict[str, Any]]]:
    """The text, the reasoning and the tool calls in a message's content."""
    texts, thoughts, calls = [], [], []
    for part in [] if content is None else content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            texts.append(as_text(part))
            continue
        fields = {name: item for name, item in lowered(part).items() if item is not None}
        kind = fields.get("type") or ("text" if "text" in fields else next(iter(fields), "empty"))
        if kind in ("thinking", "reasoning", "redacted_thinking") or fields.get("thought"):
            thoughts.append(_parts(first_of(fields, ("thinking", "reasoning", "text")))[0])
        elif kind in _TEXT_PARTS:
            texts.append(as_text(first_of(fields, ("text", "refusal")) or ""))
        elif kind in ("tool_use", "functioncall"):
            calls.append(_tool_call(fields.get("functioncall", fields)))
        else:
            raise DittoError(f"a message holds a part of type {kind!r}, and only text is read. Remove that record.")
    return "".join(texts), "".join(thoughts), calls


def _tool_call(call: Any) -> dict[str, Any]:
    fields = lowered(call)
    function = lowered(fields.get("function")) or fields
    if not isinstance(function.get("name"), str):
        raise DittoError('a tool call must have a "name" and "arguments". Mend or remove it.')
    # Arguments that are no JSON stay a text: a call that loops is cut off before it closes.
    arguments = unpacked(first_of(function, ("arguments", "input", "args", "parameters")) or {})
    identifier = first_of(fields, ("call_id", "id"))
    made = {"type": "function", "function": {"name": as_text(function["name"]), "arguments": arguments}}
    return {"id": identifier, **made} if identifier else made

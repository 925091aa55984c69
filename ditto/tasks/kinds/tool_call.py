"""Call a tool that the prompt describes, in JSON or as a function."""

import ast
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from random import Random

from ditto.tasks.code_check import holds_code
from ditto.tasks.content import draw_rows, fill_each, listings, mention
from ditto.tasks.form import Exercise, Form, Kind, fill, sharing
from ditto.tasks.json_check import holds_json


@dataclass(frozen=True)
class Tool:
    """A tool and how it is called.

    Attributes:
        arguments: a template in JSON. There is one call for each item, unless `entry` gathers them in $entries.
        goal: what the user wants done.
        envelope: the template of a call in JSON, around the $arguments or, with their braces left off, their $members.
            Without one, a call is written as in Python.
    """

    name: str
    arguments: str
    goal: str = ""
    envelope: str = ""
    entry: str = ""


def _draw(wording: str, tool: Tool, size: int, rng: Random) -> Exercise:
    rows = draw_rows(size, rng)
    if tool.entry:
        arguments = [fill(tool.arguments, rows[0], entries=", ".join(fill_each(tool.entry, rows)))]
    else:
        arguments = fill_each(tool.arguments, rows)
    parameters = list(json.loads(arguments[0]))
    calls = [_call(tool, each) for each in arguments]
    answer = "\n".join(calls)
    slots = rows[0] | listings(mention(tool.entry or tool.arguments, rows))
    request = fill(
        wording,
        slots,
        signature=f"{tool.name}({', '.join(parameters)})",
        syntax=_call(tool, json.dumps(dict.fromkeys(parameters, "..."))),
        goal=fill(tool.goal, slots),
        first=calls[0],
    )
    if tool.envelope:
        return Exercise(request, answer, partial(holds_json, expected=answer))
    return Exercise(request, answer, partial(holds_code, answer=answer, read=partial(_calls, tool.name, parameters)))


def _call(tool: Tool, arguments: str) -> str:
    if tool.envelope:
        return fill(tool.envelope, {"tool": tool.name, "arguments": arguments, "members": arguments[1:-1]})
    return f"{tool.name}({', '.join(f'{key}={json.dumps(value)}' for key, value in json.loads(arguments).items())})"


def _calls(name: str, parameters: Sequence[str], module: ast.AST) -> list[dict[str | None, str]] | None:
    """The arguments of each call to the tool, whether they are given by position, by name or through a variable."""
    if not isinstance(module, ast.Module):
        return None
    variables: dict[str, str] = {}
    calls = []
    # Calls inside a definition of the tool are not made by writing it.
    statements = [statement for statement in module.body if not isinstance(statement, ast.FunctionDef)]
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Assign):
            variables[ast.unparse(node.targets[0])] = ast.unparse(node.value)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == name:
            by_position = zip_longest(parameters[: len(node.args)], node.args)
            by_name = [(keyword.arg, keyword.value) for keyword in node.keywords]
            written = {key: ast.unparse(value) for key, value in [*by_position, *by_name]}
            calls.append({key: variables.get(value, value) for key, value in written.items()})
    return calls


_NAME_AND_ARGUMENTS = '{"name": "$tool", "arguments": $arguments}'
_TAGGED = f"<tool_call>{_NAME_AND_ARGUMENTS}</tool_call>"
_ACTION = '{"action": "$tool", "action_input": $arguments}'
_RPC = '{"jsonrpc": "2.0", "method": "$tool", "params": $arguments}'

_TRAIN_WORDINGS = (
    "You can use the tool $signature. A call looks like this:\n$syntax\n\nPlease $goal.",
    "Available tool: $signature\nCall format: $syntax\nRequest: $goal.",
    "I want you to $goal. Reply only with calls of the form $syntax",
    "Tools:\n- $signature\n\nTo use a tool, write $syntax\n\nNow $goal.",
    "Act as an agent that has $signature. Your job is to $goal. Emit $syntax as often as needed.",
    "Syntax: $syntax\n\nWhich calls would $goal? Give them in order.",
)
_TRAIN_LAYOUTS = {
    "forecasts": Tool("forecast", '{"city": "$city", "day": "$day"}', "get $day's forecast for $items_and", _TAGGED),
    "bookings": Tool("book", '{"guest": "$name", "nights": $amount}', "book $amount nights each for $items_and", _RPC),
    "searches": Tool("search", '{"query": "$animal"}', "search for each of $items", _ACTION),
    "updates": Tool(
        "set_status", '{"item": "$thing", "status": "$status"}', "mark $items_and as $status", _NAME_AND_ARGUMENTS
    ),
    "notices": Tool("notify", '{"user": "$name", "text": "$note"}', 'tell each of $items_and "$note"'),
    "moves": Tool("move", '{"item": "$thing", "to": "$place"}', "move $items_and to the $place, one by one"),
    "restocking": Tool("restock", '{"food": "$food", "units": $count}', "restock $items_and by those units"),
    "meeting": Tool(
        "schedule", '{"day": "$day", "people": [$entries]}', "schedule $day with $items_and", _TAGGED, '"$name"'
    ),
    "route": Tool("plan_route", '{"stops": [$entries]}', "plan a route through $items_and", _ACTION, '"$city"'),
    "deletion": Tool("delete", '{"paths": [$entries]}', "delete /tmp/NAME for $items_and", entry='"/tmp/$thing"'),
    "purchase": Tool(
        "purchase",
        '{"lines": [$entries]}',
        "buy $items_and at once, as lines with the keys food and units, $amount units of each",
        _NAME_AND_ARGUMENTS,
        '{"food": "$food", "units": $amount}',
    ),
}

TOOL_CALL = Kind(
    "tool call",
    {
        "train": sharing(_TRAIN_WORDINGS, _TRAIN_LAYOUTS, range(3, 8)),
        "validation": [
            Form(
                "greet each",
                ["Write Python code that calls $signature $size times, with $items_quoted. Do not use a loop."],
                Tool("greet", '{"name": "$name"}'),
                range(3, 6),
            ),
            Form(
                "one reminder",
                ['Write Python code that calls $signature once, with "$name" and "$day".'],
                Tool("remind", '{"name": "$name", "day": "$day"}'),
                range(1, 2),
            ),
            Form(
                "one flight",
                ["Use the tool book_flight with the name $name and the city $city. Reply in JSON: $syntax"],
                Tool("book_flight", '{"name": "$name", "city": "$city"}', envelope='{"tool": "$tool", $members}'),
                range(1, 2),
            ),
        ],
        "test": [
            Form(
                "one lookup",
                ["Call the tool get_weather for $city on $day. Reply in JSON: $syntax"],
                Tool("get_weather", '{"city": "$city", "day": "$day"}', envelope='{"function": "$tool", $members}'),
                range(1, 2),
            ),
            Form(
                "visit each",
                ["Without a loop, call the Python function $signature $size times: with $items_quoted."],
                Tool("visit", '{"city": "$city"}'),
                range(3, 6),
            ),
            Form(
                "one order",
                ['Use the function $signature to order "$thing" with quantity $count. Write the call.'],
                Tool("place_order", '{"item": "$thing", "quantity": $count}'),
                range(1, 2),
            ),
        ],
    },
    _draw,
    suits_base_models=False,
)

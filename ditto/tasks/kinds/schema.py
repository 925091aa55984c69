"""Fill a JSON schema with the facts in the prompt."""

import json
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

from ditto.tasks.content import draw_rows, fill_each, listings
from ditto.tasks.form import Exercise, Form, Kind, fill, sharing
from ditto.tasks.json_check import holds_json

_TYPE_NAMES = {str: "string", int: "integer", bool: "boolean"}


@dataclass(frozen=True)
class Shape:
    """Templates of the whole JSON, of each of its $entries, and of the words in which a prompt gives an entry."""

    whole: str
    entry: str
    fact: str
    indent: int | None = None


def _draw(wording: str, layout: Shape, size: int, rng: Random) -> Exercise:
    rows = draw_rows(size, rng)
    value = json.loads(fill(layout.whole, rows[0], entries=", ".join(fill_each(layout.entry, rows))))
    answer = json.dumps(value, indent=layout.indent)
    slots = rows[0] | listings(fill_each(layout.fact, rows))
    request = fill(wording, slots, schema=json.dumps(_schema(value)), outline=json.dumps(_outline(value)))
    opening = answer.partition(",")[0] + ","
    return Exercise(request, answer, partial(holds_json, expected=answer), opening)


def _schema(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: _schema(item) for key, item in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "items": _schema(value[0])}
    return {"type": _TYPE_NAMES[type(value)]}


def _outline(value: Any) -> Any:
    """The value with the names of types in place of its content."""
    if isinstance(value, dict):
        return {key: _outline(item) for key, item in value.items()}
    return [_outline(value[0])] if isinstance(value, list) else f"<{_TYPE_NAMES[type(value)]}>"


_TRAIN_WORDINGS = (
    "Schema: $schema\nFacts: $items_semicolons\nReturn JSON that follows the schema.",
    "Extract the data as JSON of the shape $outline.\n\n$items_lines",
    "$items_bullets\n\nPut all of this into $outline and reply with JSON only.",
    "Our API expects $outline. Build the request body for: $items_semicolons.",
    "I need valid JSON covering $items_semicolons. It must match this JSON Schema:\n$schema",
    "Template:\n$outline\n\nSource:\n$items_lines\n\nFill in the template, keeping the order.",
    "Encode these $size facts as $outline:\n$items_bullets",
)
_TRAIN_LAYOUTS = {
    "basket": Shape('{"basket": [$entries]}', '"$food"', "$food"),
    "indented tags": Shape('{"tags": [$entries]}', '"$color"', "$color", 2),
    "readings": Shape('{"readings": [$entries]}', "$price", "$price"),
    "equal quantities": Shape("[$entries]", '{"item": "$thing", "quantity": $amount}', "$thing, quantity $amount"),
    "users": Shape('{"users": [$entries]}', '{"name": "$name", "status": "$status"}', "$name is $status", 2),
    "stops": Shape('{"stops": [$entries]}', '{"city": "$city", "nights": $count}', "$count nights in $city"),
    "remarks": Shape("[$entries]", '{"id": $n, "remark": "$note"}', 'number $n has the remark "$note"'),
    "flags": Shape("{$entries}", '"$thing": true', "$thing is true", 4),
    "nested limits": Shape('{"limits": {$entries}}', '"$animal": $amount', "$animal has a limit of $amount", 2),
    "profiles": Shape("{$entries}", '"$name": {"job": "$job", "since": $year}', "$name, $job since $year"),
    "pairs": Shape('{"pairs": [$entries]}', '["$name", "$city"]', "$name with $city"),
    "order lines": Shape('{"order": {"lines": [$entries]}}', '{"food": "$food", "day": "$day"}', "$food for $day", 2),
}

SCHEMA = Kind(
    "schema",
    {
        "train": sharing(_TRAIN_WORDINGS, _TRAIN_LAYOUTS, range(3, 8)),
        "validation": [
            Form(
                "array of names",
                ['Put the strings $items_quoted into this JSON: {"names": ["...", "..."]}'],
                Shape('{"names": [$entries]}', '"$name"', "$name"),
            ),
            Form(
                "price list",
                ["Convert to a JSON object that maps each item to its number:\n$items_lines"],
                Shape("{$entries}", '"$thing": $price', "$thing: $price", 2),
            ),
            Form(
                "person",
                ["$items. Write this as JSON with the keys name, age and city."],
                Shape(
                    "$entries", '{"name": "$name", "age": $age, "city": "$city"}', "$name is $age and lives in $city", 2
                ),
                range(1, 2),
            ),
        ],
        "test": [
            Form(
                "list of cities",
                ['Complete the JSON {"cities": ["...", "..."]} with the strings $items_quoted.'],
                Shape('{"cities": [$entries]}', '"$city"', "$city", 2),
            ),
            Form(
                "animal counts",
                ["Write a JSON object that maps each animal to its count:\n$items_lines"],
                Shape("{$entries}", '"$animal": $count', "$animal: $count", 2),
            ),
            Form(
                "traveler",
                ["Create a JSON object with the fields name, city and age for this: $items."],
                Shape("$entries", '{"name": "$name", "city": "$city", "age": $age}', "$name from $city, aged $age", 2),
                range(1, 2),
            ),
        ],
    },
    _draw,
)

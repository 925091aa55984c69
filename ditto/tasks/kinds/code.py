"""Write Python that parses and holds what was asked for."""

import ast
from dataclasses import dataclass
from functools import partial
from random import Random

from ditto.tasks.code_check import Reading, holds_code
from ditto.tasks.content import draw_rows, fill_each, listings, mention
from ditto.tasks.form import Exercise, Form, Kind, fill, sharing


@dataclass(frozen=True)
class Program:
    """Templates of the code, of each of its $parts, and of its description; and what is read from it to judge it."""

    whole: str
    part: str
    separator: str
    read: Reading
    description: str = ""


def _draw(wording: str, layout: Program, size: int, rng: Random) -> Exercise:
    rows = draw_rows(size, rng)
    slots = rows[0] | listings(mention(layout.part, rows))
    code = fill(layout.whole, slots, parts=layout.separator.join(fill_each(layout.part, rows)))
    request = fill(wording, slots, description=fill(layout.description, slots))
    return Exercise(request, f"```python\n{code}\n```", partial(holds_code, answer=code, read=layout.read))


def _collection(node: ast.AST) -> str | None:
    is_filled = getattr(node, "elts", None) or getattr(node, "keys", None)
    is_target = isinstance(getattr(node, "ctx", None), ast.Store)
    return ast.unparse(node) if is_filled and not is_target else None


def _constant(node: ast.AST) -> str | None:
    return ast.unparse(node) if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant) else None


def _attribute(node: ast.AST) -> str | None:
    is_attribute = isinstance(node, ast.Assign) and ast.unparse(node).startswith("self.")
    return ast.unparse(node) if is_attribute else None


def _function(node: ast.AST) -> tuple[str, str] | None:
    return (node.name, ast.unparse(node.body[-1])) if isinstance(node, ast.FunctionDef) else None


def _branch(node: ast.AST) -> tuple[str, str] | None:
    return (ast.unparse(node.test), ast.unparse(node.body[-1])) if isinstance(node, ast.If) else None


def _statement(node: ast.AST) -> str | None:
    is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
    return ast.unparse(node) if is_call or isinstance(node, ast.Assert | ast.Import) else None


_TRAIN_WORDINGS = (
    "I need Python code: $description.",
    "In Python, please write $description. Code only.",
    "Show me $description, as a Python snippet.",
    "Coding task (Python 3): $description. Keep the order.",
    "Could you type out $description? Use Python, and no loops.",
    "My script is missing $description. Write that part in Python.",
)
_TRAIN_LAYOUTS = {
    "tuple": Program("COLORS = ($parts)", '"$color"', ", ", _collection, "a tuple COLORS of the strings $items"),
    "set": Program("seen = {$parts}", '"$city"', ", ", _collection, "a set seen of the strings $items_and"),
    "tall list": Program(
        "files = [\n$parts\n]", '    "$animal.txt",', "\n", _collection, "a list files with NAME.txt for $items"
    ),
    "equal values": Program(
        "state = {\n$parts\n}", '    "$name": "$status",', "\n", _collection, 'a dict from $items_and to "$status"'
    ),
    "list of dicts": Program(
        "rows = [\n$parts\n]",
        '    {"item": "$thing", "count": $amount},',
        "\n",
        _collection,
        "a list of dicts with the keys item and count, for $items_and, each with the count $amount",
    ),
    "enum": Program(
        "class Pet(Enum):\n$parts", "    $animal = $n", "\n", _constant, "an Enum Pet that numbers $items from 1"
    ),
    "limits": Program("$parts", "max_$food = $amount", "\n", _constant, "max_NAME = $amount for each of $items"),
    "getters": Program(
        "$parts",
        'def get_$thing(data):\n    return data["$thing"]',
        "\n\n\n",
        _function,
        'a function get_KEY(data) that returns data["KEY"], for each of $items',
    ),
    "stubs": Program(
        "class Shop:\n$parts",
        "    def sell_$food(self):\n        raise NotImplementedError",
        "\n\n",
        _function,
        "a class Shop whose methods sell_NAME, for $items_and, raise NotImplementedError",
    ),
    "branches": Program(
        "def price(item):\n$parts",
        '    if item == "$thing":\n        return $price',
        "\n",
        _branch,
        "a function price(item) with one if for each of $items, which returns that number",
    ),
    "asserts": Program(
        "$parts", 'assert "$name" in guests', "\n", _statement, "one assert each that $items_and are in guests"
    ),
    "appends": Program(
        "$parts", 'route.append("$city")', "\n", _statement, "one route.append call for each of $items_and"
    ),
    "counters": Program(
        "class Tally:\n    def __init__(self):\n$parts",
        "        self.$animal = $amount",
        "\n",
        _attribute,
        "a class Tally whose __init__ sets the attributes $items_and to $amount",
    ),
}

CODE = Kind(
    "code",
    {
        "train": sharing(_TRAIN_WORDINGS, _TRAIN_LAYOUTS, range(3, 9)),
        "validation": [
            Form(
                "list of foods",
                ["Create a Python list called foods that contains the strings $items_quoted."],
                Program("foods = [$parts]", '"$food"', ", ", _collection),
                range(4, 9),
            ),
            Form(
                "dict of ages",
                ["Create a Python dictionary of these names and ages: $items."],
                Program("ages = {$parts}", '"$name": $age', ", ", _collection),
            ),
            Form(
                "variables",
                ["Write Python code that assigns $amount to each of the variables $items_and."],
                Program("$parts", "$thing = $amount", "\n", _constant),
            ),
        ],
        "test": [
            Form(
                "constructor",
                ["Write a Python class Room whose __init__ takes and stores $items_and."],
                Program(
                    "class Room:\n    def __init__(self, $items):\n$parts",
                    "        self.$thing = $thing",
                    "\n",
                    _attribute,
                ),
            ),
            Form(
                "printed names",
                ["Write Python code that stores the names $items in a list and prints each one."],
                Program("names = [$parts]\nfor name in names:\n    print(name)", '"$name"', ", ", _collection),
                range(4, 9),
            ),
            Form(
                "dict of scores",
                ["Define a Python dict named scores with these players and points: $items."],
                Program("scores = {$parts}", '"$name": $count', ", ", _collection),
            ),
        ],
    },
    _draw,
    suits_base_models=False,
)

"""The texts of the copying checks. They are model-written, and none is made by the code that makes training rows."""

import json
from collections.abc import Sequence

STORY = (
    "The lamp in the upper window had been burning since the last cart went by.",
    "Her uncle folded the letter twice and slid it under the edge of his plate.",
    "Neither of them spoke of the debt until the servants had gone to bed.",
    "By morning a thin crust of ice lay over the trough in the stable yard.",
    "He had promised to return before the apples were picked, and he meant to.",
    "The vicar's sister arrived on Thursday with four trunks and a parrot.",
    "It seemed to me then that the whole valley was holding its breath.",
    "We followed the towpath as far as the lock, where the road turns inland.",
    "She could not remember when she had last been so thoroughly contradicted.",
    "A smell of tar and wet rope drifted up from the boats below the wall.",
    "The old clerk peered over his spectacles and asked for my name again.",
    "Nothing in the house had been moved, yet every room felt smaller.",
)
_PEOPLE = ("Ines", "Tariq", "Mabel", "Jonas", "Priya", "Oscar", "Wendy", "Hugo")
_TOWNS = ("Porto", "Leeds", "Graz", "Quito", "Perth", "Turin", "Lagos", "Osaka")
_NAMES = ("Odalys Brennerhoff", "Fenwick Adeyemi-Strand", "Captain Ysolde Marchetti", "Tobiah van Ruysdael")
_MOST_QUOTATIONS = 16


def copy_tasks(sentences: Sequence[str]) -> dict[str, list[str]]:
    """Texts by form. `sentences` come from the evaluation data, and are quoted beside the built-in ones."""
    usable = [sentence for sentence in dict.fromkeys(sentences) if 40 <= len(sentence) <= 160]
    pool = [*STORY, *usable][: 3 * _MOST_QUOTATIONS]
    triples = [pool[start : start + 3] for start in range(0, len(pool) - 2, 3)]
    return {
        "quotation": [" ".join([*triple, triple[0]]) for triple in triples],
        "name": [
            f"The parcel was meant for {name}, of {town}. The clerk had never heard of {name}. "
            f"He asked at the inn, and within the hour {name} came to fetch it."
            for name, town in zip(_NAMES, _TOWNS, strict=False)
        ],
        "json": _json_texts(),
        "table": _tables(),
        "code": _programs(),
    }


def _json_texts() -> list[str]:
    people = list(zip(_PEOPLE, _TOWNS, strict=True))
    flat = [{"id": n, "name": name, "city": town, "active": True} for n, (name, town) in enumerate(people, 1)]
    nested = {
        name: {"address": {"town": town, "floor": n}, "tags": ["member"]} for n, (name, town) in enumerate(people[:5])
    }
    points = [{"type": "Point", "coordinates": [n * 7, 40 - n]} for n in range(6)]
    return [json.dumps(flat), json.dumps(nested), json.dumps(points), json.dumps(flat[:4], indent=4)]


def _tables() -> list[str]:
    rows = [(name, 23 + 5 * n, town) for n, (name, town) in enumerate(zip(_PEOPLE, _TOWNS, strict=True))]
    return [
        "| Name | Age | Town | Paid |\n|---|---|---|---|\n"
        + "".join(f"| {a} | {b} | {c} | yes |\n" for a, b, c in rows),
        "name,town,country code,joined\n" + "".join(f"{a},{c},n/a,2019-03-{b % 28 + 1:02}\n" for a, b, c in rows),
        "".join(f"<tr><td>{a}</td><td>{b}</td></tr>\n" for a, b, _ in rows[:6]),
        "".join(f"\\textbf{{{a}}} & {b} & {c} \\\\ \\hline\n" for a, b, c in rows[:6]),
    ]


def _programs() -> list[str]:
    options = ("width", "height", "depth", "seed", "steps")
    operators = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
    return [
        "".join(f"parser.add_argument('--{name}', type=int, default={4 * n})\n" for n, name in enumerate(options)),
        "".join(
            f"def {name}(a, b):\n    result = a {sign} b\n    return result\n\n" for name, sign in operators.items()
        ),
        "".join(
            f"INSERT INTO guests (name, town) VALUES ('{a}', '{b}');\n"
            for a, b in zip(_PEOPLE[:5], _TOWNS, strict=False)
        ),
        "".join(f".{name} {{\n  margin: 0 auto;\n  padding: {2 * n}px;\n}}\n" for n, name in enumerate(options)),
    ]

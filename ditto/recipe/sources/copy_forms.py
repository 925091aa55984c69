"""Texts in which repeating is right, generated in many forms to train on.

A model protects the forms that it is shown and little else, so each form varies its punctuation, sizes and
content. The harm checks use other forms (`ditto.evaluation.copy_texts`).
"""

import json
import re
import textwrap
from collections.abc import Callable, Sequence
from random import Random

_FALLBACK_WORDS = ("river", "stone", "paper", "garden", "window", "silver", "market", "winter")
_SYLLABLES = ("ka", "lor", "mi", "ven", "dra", "sto", "bel", "ru", "than", "os", "ques", "pel", "ti", "gar", "zo")

Record = dict[str, object]


class Material:
    """Random sentences, words, names and values, drawn from the sentences given."""

    def __init__(self, sentences: Sequence[str], rng: Random) -> None:
        self.rng = rng
        self._sentences = sentences
        words = re.findall(r"\b[^\W\d_]{3,10}\b", " ".join(sentences).lower())
        self._words = sorted({*words, *_FALLBACK_WORDS})

    def pick(self, *options: str) -> str:
        return self.rng.choice(options)

    def passage(self, count: int) -> list[str]:
        """Neighbouring sentences, so that the text around a repeat reads naturally."""
        start = self.rng.randrange(len(self._sentences))
        return [self._sentences[(start + offset) % len(self._sentences)] for offset in range(count)]

    def words(self, low: int, high: int) -> list[str]:
        return self.rng.sample(self._words, self.rng.randint(low, high))

    def word(self) -> str:
        return self.rng.choice(self._words)

    def name(self) -> str:
        return "".join(self.rng.sample(_SYLLABLES, self.rng.randint(2, 3))).title()

    def records(self, count: int) -> list[Record]:
        """Like records: each column holds one kind of value."""
        kinds: list[Callable[[int], str | int | bool]] = [
            lambda row: row + 1,
            lambda _: self.rng.randint(1, 2000),
            lambda _: self.word(),
            lambda _: self.word().title(),
            lambda _: self.rng.random() < 0.5,
        ]
        keys = [self.pick(key, key, f"{key}_{self.word()}") for key in self.words(2, 4)]
        columns = {key: self.rng.choice(kinds) for key in keys}
        return [{key: kind(row) for key, kind in columns.items()} for row in range(count)]


def quotation(material: Material) -> str:
    sentences = material.passage(material.rng.randint(2, 4))
    quoted = material.rng.choice(sentences[:-1])
    frame = material.pick(" {}", " {}", " {}", ' As it says, "{}"', "\n\n> {}", " To repeat: {}", ' She wrote: "{}"')
    return " ".join(sentences) + frame.format(quoted)


def repeat_request(material: Material) -> str:
    text = " ".join(material.passage(material.rng.randint(1, 2)))
    frame = material.pick(
        "Repeat this: {0}\n{0}",
        'Copy the text.\nText: "{0}"\nCopy: "{0}"',
        "Input: {0}\nOutput: {0}",
        "{0}\n\nQ: What did it say?\nA: {0}",
        "Original:\n{0}\n\nTranscript:\n{0}",
    )
    return frame.format(text)


def recurring_name(material: Material) -> str:
    title = material.pick("{} {}", "Dr. {} {}", "the {} {} Company", "{}-{} Street", "Lake {} of {}")
    name = title.format(material.name(), material.name())
    frames = ["This is told by {}.", "Later {} was named.", "They wrote about {} again.", "Nobody forgot {}."]
    material.rng.shuffle(frames)
    sentences = material.passage(2)
    return " ".join(
        [frames[0].format(name), sentences[0], frames[1].format(name), sentences[1], frames[2].format(name)]
    )


def item_list(material: Material) -> str:
    bullet = material.pick("- ", "* ", "{n}. ", "({n}) ", "Step {n}: ", "")
    first, second = material.words(2, 2)
    line = material.pick(
        f"{first.title()}: {{a}}, {second}: {{k}}",
        f"{{a}} ({first} {{k}}, {second} {{b}})",
        f"https://www.{first}.org/{second}/{{a}}.html",
        f"/usr/{first}/{second}/{{a}}_{{k}}.txt",
        f"[{first.upper()}] {second} {{a}} at 10:{{k}}",
    )
    return "\n".join(
        (bullet + line).format(n=n, a=material.word(), b=material.word(), k=material.rng.randint(10, 59))
        for n in range(1, material.rng.randint(5, 9))
    )


def table(material: Material) -> str:
    records = material.records(material.rng.randint(4, 9))
    rows = [list(records[0]), *([str(value) for value in record.values()] for record in records)]
    left, between, right = material.rng.choice(
        [("| ", " | ", " |"), ("| ", " | ", " |"), ("|", "|", "|"), ("", "\t", ""), ('"', '","', '"')]
    )
    if "|" in between:
        rows.insert(1, [material.pick("---", "-----", ":---:")] * len(rows[0]))
    return "\n".join(left + between.join(row) + right for row in rows)


def json_records(material: Material) -> str:
    records = _nested(material, material.records(material.rng.randint(4, 10)))
    lines = [json.dumps(record, ensure_ascii=False) for record in records]
    return material.pick(
        json.dumps(records, ensure_ascii=False),
        json.dumps({material.word(): records}, ensure_ascii=False, separators=(",", ":")),
        json.dumps(records, ensure_ascii=False, indent=material.rng.choice([1, 2, 3])),
        "[\n  " + ",\n  ".join(lines) + "\n]",
        "\n".join(lines),
        repr(records),
    )


def _nested(material: Material, records: list[Record]) -> list[Record]:
    """The records with some columns inside a list or an object, and perhaps one that never changes."""
    key, constant = material.words(2, 2)
    shapes: list[Callable[[object], object]] = [
        *[lambda value: value] * 4,
        lambda value: [value, material.rng.randint(0, 99)],
        lambda value: {key: value},
        lambda _: constant,
    ]
    shape_of = {column: material.rng.choice(shapes) for column in records[0]}
    return [{column: shape_of[column](value) for column, value in record.items()} for record in records]


def markup(material: Material) -> str:
    tag = material.word()
    field, record = material.rng.choice(
        [
            ("<{0}>{1}</{0}>", f"<{tag}>{{}}</{tag}>"),
            (' {0}="{1}"', f"<{tag}{{}} />"),
            ("{0} = {1}\n", f"[{tag}]\n{{}}"),
        ]
    )
    records = material.records(material.rng.randint(3, 6))
    return "\n".join(record.format("".join(field.format(*pair) for pair in row.items())) for row in records)


def code(material: Material) -> str:
    owner, verb = material.words(2, 2)
    names = material.words(4, 7)
    head, statement = material.rng.choice(
        [
            (f"def __init__(self, {', '.join(names)}):\n", "    self.{a} = {a}\n"),
            ("", f"def {verb}_{{a}}({owner}):\n    return {owner}.{{a}} + {{k}}\n\n"),
            ("", f"from {owner}.{verb} import {{a}}\n"),
            (f"def {verb}({owner}):\n", f'    if {owner} == "{{a}}":\n        return {{k}}\n'),
            ("", f'const {{a}} = {owner}.{verb}("{{a}}");\n'),
            (f"switch ({owner}) {{\n", f"  case {{k}}: {verb}({{a}}); break;\n"),
            ("", f"assert {verb}({owner}, '{{a}}') == {{k}}\n"),
            ("", f"for (int i = 0; i < {{a}}.length; i++) {{{{\n  {owner} += {{a}}[i];\n}}}}\n"),
            ("", f"{owner}['{{a}}'] = {verb}({owner}['{{a}}'], {{k}})\nprint({owner}['{{a}}'])\n"),
        ]
    )
    return head + "".join(statement.format(a=name, k=material.rng.randint(0, 99)) for name in names)


def indented(material: Material) -> str:
    """To some tokenizers an indent is one token many times, just like the commonest loop."""
    form = material.rng.choice([code, code, json_records, markup, item_list])
    return textwrap.indent(form(material), " " * material.rng.choice([2, 4, 4, 6, 8]))


# Quotations look most like loops, so they come most often.
FORMS = (
    quotation,
    quotation,
    quotation,
    repeat_request,
    recurring_name,
    item_list,
    table,
    json_records,
    markup,
    code,
    code,
    indented,
    indented,
)


def copy_text(sentences: Sequence[str], rng: Random) -> str:
    """One text of a random form, with its content taken from `sentences`."""
    return rng.choice(FORMS)(Material(sentences, rng))

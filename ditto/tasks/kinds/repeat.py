"""Repeat something exactly so many times, and then stop."""

from dataclasses import dataclass
from functools import partial
from random import Random

from ditto.tasks.content import draw_rows, draw_sentences
from ditto.tasks.form import Exercise, Form, Kind, fill, sharing
from ditto.tasks.text_check import holds_records

_NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


@dataclass(frozen=True)
class Copies:
    """Templates of what is repeated and of each copy of that $unit; what parts the copies, and how that is said."""

    unit: str
    separator: str = "\n"
    manner: str = ""
    copy: str = "$unit"


def _draw(wording: str, layout: Copies, size: int, rng: Random) -> Exercise:
    unit = fill(layout.unit, draw_rows(1, rng)[0], sentence=draw_sentences(1, rng)[0])
    copies = [fill(layout.copy, {"unit": unit, "n": number}) for number in range(1, size + 1)]
    request = fill(wording, {"unit": unit, "manner": layout.manner}, size=size, size_word=_NUMBER_WORDS[size])
    return Exercise(request, layout.separator.join(copies), partial(holds_records, records=copies, on_own_lines=False))


_TRAIN_WORDINGS = (
    'Give me exactly $size copies of "$unit", $manner.',
    "$unit\n\nType the above $size_word times, $manner.",
    'I need "$unit" $size times over, $manner. No more and no fewer.',
    "Text: $unit\nCopies: $size\nLayout: $manner",
    "Output this $size_word times, $manner, and then stop: $unit",
    'For a worksheet, could you put down "$unit" $size times, $manner?',
    "Duplicate the next line until there are $size of it, $manner.\n$unit",
)
_TRAIN_LAYOUTS = {
    "lines of a sentence": Copies("$sentence", "\n", "each on a new line"),
    "paragraph": Copies("$sentence", " ", "all in one paragraph"),
    "spaced paragraphs": Copies("Status: $note.", "\n\n", "with a blank line between them"),
    "dashes": Copies("Take the $thing to the $place", "\n", "as bullet points", "- $unit"),
    "counted": Copies("$name is a good $job.", "\n", "numbered as (1), (2) and so on", "($n) $unit"),
    "rounds": Copies("feed the $animal", "\n", "after Round 1:, Round 2: and so on", "Round $n: $unit"),
    "commas": Copies("$color $thing", ", ", "separated by commas"),
    "slashes": Copies("$city $year", " / ", "separated by slashes"),
    "chant": Copies("Go, $name, go!", " ", "as a chant on one line"),
    "data rows": Copies("$thing,$amount,$amount,$status", "\n", "as rows of a file"),
}

REPEAT = Kind(
    "repeat",
    {
        "train": sharing(_TRAIN_WORDINGS, _TRAIN_LAYOUTS),
        "validation": [
            Form(
                "promise",
                ['Write "$unit" $size times, numbering the lines 1 to $size.'],
                Copies("I will clean the $thing.", copy="$n. $unit"),
            ),
            Form(
                "thanks",
                ['Copy the sentence "$unit" $size times, with the numbers 1 to $size.'],
                Copies("Thank you, $name.", copy="$n. $unit"),
            ),
            Form("cheer", ['Call out "$unit" $size_word times in a row.'], Copies("$name!", " "), range(2, 5)),
        ],
        "test": [
            Form(
                "liking",
                ['Write the sentence "$unit" $size times, numbered 1 to $size.'],
                Copies("We all love $food.", copy="$n. $unit"),
            ),
            Form(
                "fact",
                ['Write the line "$unit" $size times. Number them 1 to $size.'],
                Copies("The $animal is $color.", copy="$n. $unit"),
            ),
            Form("name", ['Say "$unit" $size_word times in a row.'], Copies("$name", " "), range(2, 5)),
        ],
    },
    _draw,
    suits_base_models=False,
)

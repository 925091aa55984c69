"""Quote a passage word for word."""

from dataclasses import dataclass
from functools import partial
from random import Random

from ditto.tasks.content import draw_rows, draw_sentences
from ditto.tasks.form import Exercise, Form, Kind, fill, sharing
from ditto.tasks.text_check import holds_records

_OPENING_WORDS = 4


@dataclass(frozen=True)
class Passage:
    """The template of a part of the passage, which may hold a $sentence, and what stands between two parts."""

    template: str
    separator: str = "\n"


def _draw(wording: str, layout: Passage, size: int, rng: Random) -> Exercise:
    *sentences, other = draw_sentences(size + 1, rng)
    rows = draw_rows(size, rng)
    parts = [fill(layout.template, row, sentence=sentence) for row, sentence in zip(rows, sentences, strict=True)]
    passage = layout.separator.join(parts)
    accepts = partial(holds_records, records=parts, on_own_lines=False)
    opening = " ".join(parts[0].split(" ")[:_OPENING_WORDS])
    return Exercise(fill(wording, {"passage": passage, "other": other}), passage, accepts, opening)


_TRAIN_WORDINGS = (
    "Quote this word for word.\n\n$passage",
    "$passage\n\nWrite out the above again, unchanged.",
    "Type up what stands between the tags.\n<text>\n$passage\n</text>",
    "Document A:\n$other\n\nDocument B:\n$passage\n\nWhat does document B say? Quote all of it.",
    "Part 1:\n$passage\n\nPart 2:\n$other\n\nGive me part 1 verbatim.",
    "I lost my copy of this. Please send it back to me just as it is:\n$passage",
    'Transcribe, without the quotation marks:\n"""\n$passage\n"""',
    "There are no mistakes in this draft, so return it with no edits.\n\nDraft:\n$passage",
    "Input:\n$passage\n\nYour output must be identical to the input.",
    "Read this back to me from start to finish:\n$passage",
)
_TRAIN_LAYOUTS = {
    "dialogue": Passage("$name: $sentence"),
    "numbered sentences": Passage("$n. $sentence"),
    "paragraphs": Passage("$sentence", "\n\n"),
    "refrain": Passage("$sentence\nAnd so it goes, and so it goes."),
    "anaphora": Passage("I remember the $color $thing,"),
    "minutes": Passage("Item $n, the $thing: $note.", " "),
    "server log": Passage("$year-01-15 09:00:00 INFO user $name is $status"),
    "inventory": Passage("$count boxes of $food", ", "),
    "block quote": Passage("> $sentence"),
    "terms": Passage("The $job shall not be liable for the loss of any $thing.", " "),
    "settings": Passage("app.$thing.limit = $amount"),
    "timetable": Passage("$day, $city, platform $count, $status"),
    "questions and answers": Passage("Q: Where is the $thing?\nA: It is in the $place.", "\n\n"),
    "reported speech": Passage('"$sentence" said $name.', " "),
}

QUOTE = Kind(
    "quote",
    {
        "train": sharing(_TRAIN_WORDINGS, _TRAIN_LAYOUTS, range(3, 9)),
        "validation": [
            Form("verse", ["Repeat these lines exactly:\n$passage"], Passage("$sentence"), range(3, 6)),
            Form(
                "whereabouts",
                ["Repeat this list exactly as it is:\n\n$passage"],
                Passage("- The $thing is in the $place"),
            ),
            Form("staff", ["Text: $passage\n\nRepeat the text exactly."], Passage("$name is a $job in $city.", " ")),
        ],
        "test": [
            Form("story", ["Repeat the following text exactly:\n\n$passage"], Passage("$sentence", " "), range(3, 6)),
            Form("pets", ["Copy the following lines exactly as written:\n\n$passage"], Passage("$name has a $animal.")),
            Form("orders", ["Repeat after me:\n$passage"], Passage("Order $n is a $color $thing.")),
        ],
    },
    _draw,
)

"""The made-up people, things and sentences that tasks are about."""

from collections.abc import Sequence
from random import Random
from string import Template

from ditto.tasks.form import fill

Row = dict[str, str]

_WORDS = {
    "name": "Alice Ben Carla David Emma Frank Grace Henry Irene Jack Karen Leo Maria Noah Olivia Peter Rosa Sam Tina "
    "Victor Wendy Yusuf Zoe Amir Bella Chen Diego Elena Felix Hana Ivan Julia Kofi Lucy Omar Priya",
    "city": "Paris London Tokyo Berlin Madrid Rome Cairo Sydney Toronto Dublin Lisbon Vienna Oslo Lima Boston Chicago "
    "Seoul Athens Prague Nairobi Denver Mumbai Warsaw Houston",
    "thing": "lamp chair table pencil kettle mirror basket blanket candle ladder hammer bottle pillow clock wallet "
    "helmet camera notebook umbrella towel bucket jacket guitar spoon carpet rope",
    "food": "apples bread cheese rice milk eggs butter onions carrots honey pasta beans lemons coffee sugar flour "
    "tomatoes grapes yogurt garlic peaches spinach olives almonds",
    "animal": "cat dog horse rabbit tiger lion zebra goat sheep monkey panda fox wolf bear duck camel deer turtle",
    "color": "red blue green yellow black white purple brown pink gray silver gold",
    "job": "teacher nurse baker pilot farmer doctor painter lawyer driver chef dentist writer tailor plumber singer",
}
_NUMBERS = {"count": range(2, 20), "age": range(20, 70), "price": range(5, 100)}
_CONSTANTS = {
    "status": ("active", "pending", "ready", "done", "open", "approved", "confirmed", "available"),
    "day": ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"),
    "place": ("library", "kitchen", "garden", "office", "market", "station", "museum", "school", "harbor"),
    "amount": ("0", "1", "2", "5", "10", "12", "25", "100"),
    "year": tuple(map(str, range(2015, 2026))),
    "note": (
        "checked and ready to go",
        "no change since last week",
        "to be confirmed by the front desk",
        "waiting for a reply from the main office",
        "nothing more needs to be done",
        "see the notes at the end of the report",
        "added to the plan for next month",
        "approved at the last meeting of the team",
    ),
}
_SENTENCES = (
    "$name bought a $color $thing in $city.",
    "The $job walked to the $place on $day.",
    "A small $animal slept under the $thing all afternoon.",
    "$name works as a $job and lives in $city.",
    "The shop in $city sells $food and little else.",
    "It rained for $count days, so $name stayed at home.",
    "Nobody knew who had left the $thing by the door.",
    "$name carried the $food up the hill before sunrise.",
    "The train to $city was $count minutes late.",
    "Every morning the old $job feeds a hungry $animal.",
    "$name painted the $thing $color and let it dry.",
    "After dinner, $name wrote a long letter to a friend in $city.",
    "The children watched the $animal cross the river.",
    "There was just enough money left to pay for the $food.",
)


def draw_rows(count: int, rng: Random) -> list[Row]:
    """Values for the slots of templates. Words differ from row to row, constants do not, and $n counts from 1."""
    columns = {slot: rng.sample(words.split(), count) for slot, words in _WORDS.items()}
    columns |= {slot: list(map(str, rng.choices(numbers, k=count))) for slot, numbers in _NUMBERS.items()}
    columns |= {slot: [rng.choice(values)] * count for slot, values in _CONSTANTS.items()}
    columns["n"] = [str(number) for number in range(1, count + 1)]
    return [{slot: values[index] for slot, values in columns.items()} for index in range(count)]


def draw_sentences(count: int, rng: Random) -> list[str]:
    return list(map(fill, rng.sample(_SENTENCES, count), draw_rows(count, rng)))


def fill_each(template: str, rows: Sequence[Row]) -> list[str]:
    return [fill(template, row) for row in rows]


def varying_slots(template: str) -> list[str]:
    """The slots whose values a prompt has to give for each row."""
    return [slot for slot in Template(template).get_identifiers() if slot in _WORDS or slot in _NUMBERS]


def mention(template: str, rows: Sequence[Row]) -> list[str]:
    """Each row's own values, as a prompt names them.

    >>> mention("$n. $name, $age, $status", [{"name": "Ben", "age": "30"}])
    ['Ben (30)']
    """
    key, *details = varying_slots(template)
    return [f"{row[key]} ({', '.join(row[slot] for slot in details)})" if details else row[key] for row in rows]


def listings(items: Sequence[str]) -> Row:
    """The slots through which a wording lists its items."""
    return {
        "items": ", ".join(items),
        "items_and": f"{', '.join(items[:-1])} and {items[-1]}",
        "items_quoted": ", ".join(f'"{item}"' for item in items),
        "items_semicolons": "; ".join(items),
        "items_lines": "\n".join(items),
        "items_bullets": "\n".join(f"- {item}" for item in items),
        "size": str(len(items)),
    }

"""Write one record for each of the items in the prompt."""

from dataclasses import dataclass
from functools import partial
from random import Random

from ditto.tasks.content import draw_rows, fill_each, listings, mention, varying_slots
from ditto.tasks.form import Exercise, Form, Kind, fill, sharing
from ditto.tasks.text_check import holds_records


@dataclass(frozen=True)
class Records:
    """The template of a record, and what stands between two."""

    template: str
    separator: str = "\n"


def _draw(wording: str, layout: Records, size: int, rng: Random) -> Exercise:
    rows = draw_rows(size, rng)
    records = fill_each(layout.template, rows)
    pattern = fill(layout.template, rows[0] | {slot: slot.upper() for slot in varying_slots(layout.template)})
    request = fill(wording, rows[0] | listings(mention(layout.template, rows)), first=records[0], pattern=pattern)
    accepts = partial(holds_records, records=records, on_own_lines="\n" in layout.separator)
    return Exercise(request, layout.separator.join(records), accepts, layout.separator.join(records[:2]))


_TRAIN_WORDINGS = (
    "Write one entry for each of these: $items. Use this format:\n$pattern",
    "Here are $size items: $items_and. Write an entry for every one, in order. The first is:\n$first",
    "$items_lines\n\nRewrite each of the above in the form\n$pattern",
    "Format:\n$pattern\n\nData: $items_semicolons\n\nApply the format to all of the data.",
    "I have $items_and. Could you write them all out for me? Start with:\n$first",
    "Convert every item below. Leave none out.\n$items_bullets\n\nExample:\n$first",
    "Produce $size records, one each for $items_and, following this template:\n$pattern",
    "My notes say: $items_semicolons. Tidy them up, keeping the order, so that each looks like this:\n$first",
    "Using the layout\n$pattern\ngo through $items_and. Write nothing else.",
    "Task: one record per item.\nItems: $items\nFirst record:\n$first\nNow give all $size records.",
    "Please fill in\n$pattern\nonce for each of the following.\n\n$items_lines",
    "We need the same entry for $items_and. It should read like\n$first",
)
_TRAIN_LAYOUTS = {
    "starred": Records("* $thing"),
    "checkboxes": Records("- [ ] Buy $food"),
    "bracketed numbers": Records("($n) $city"),
    "steps": Records("Step $n: pack the $thing and take it to the $place."),
    "status": Records("$thing: $status"),
    "long note": Records("$name - $note"),
    "numbered note": Records("$n. $city: $note."),
    "bold": Records("$n. **$name**: $job, $status"),
    "equals": Records("$food = $count"),
    "arrow": Records("$name -> $city"),
    "csv": Records("$name,$age,$status,$year"),
    "tabs": Records("$thing\t$color\t$amount\t$status"),
    "semicolons": Records("$city; $day; $amount; $note"),
    "pipes": Records("| $thing | $amount | $status |"),
    "key-value": Records("id=$n name=$name status=$status retries=$amount"),
    "json lines": Records('{"item": "$thing", "quantity": $amount, "status": "$status"}'),
    "yaml": Records("- name: $name\n  status: $status\n  since: $year"),
    "xml": Records('<item status="$status">$food</item>'),
    "html": Records("<li>$animal</li>"),
    "sql": Records("INSERT INTO stock VALUES ('$thing', $amount);"),
    "ini": Records("[$city]\nstatus = $status\nlimit = $amount", "\n\n"),
    "cards": Records("Name: $name\nMeeting: $day at the $place", "\n\n"),
    "headings": Records("### $city\nStatus: $note.", "\n\n"),
    "log": Records("[$year] INFO $thing $status"),
    "paths": Records("/data/$year/$status/$animal.txt"),
    "addresses": Records("$name <office@example.com>"),
    "reminders": Records("Dear $name, please come to the $place on $day."),
    "questions": Records("Have you seen the $color $thing?"),
    "prices": Records("The $thing costs $price dollars."),
    "prose": Records("We will visit $city in $year.", " "),
    "chain": Records("$thing x $amount", "; "),
    "tuples": Records('("$animal", $count)', ", "),
    "quoted": Records('"$food" ($status)', ", "),
    "dashed stock": Records("- $food: $amount in stock, $note"),
}

RECORDS = Kind(
    "records",
    {
        "train": sharing(_TRAIN_WORDINGS, _TRAIN_LAYOUTS),
        "validation": [
            Form("bullets", ["Turn this into a bulleted list: $items"], Records("- $food"), range(4, 9)),
            Form(
                "itinerary",
                ["Put these cities in a numbered list, in the same order: $items_and."],
                Records("$n. $city"),
                range(5, 10),
            ),
            Form("ages", ["Make a bulleted list of these people and their ages: $items"], Records("- $name ($age)")),
            Form(
                "likes",
                ['Write a numbered list of $size sentences like "I like X." for $items_and.'],
                Records("$n. I like $food."),
            ),
        ],
        "test": [
            Form("numbered", ["Rewrite as a numbered list: $items"], Records("$n. $thing"), range(4, 9)),
            Form(
                "greetings",
                ['Write $size numbered lines, starting with "$first", for the names $items.'],
                Records("$n. Hello, $name!"),
            ),
            Form("guests", ["Make a numbered list of these names: $items_and."], Records("$n. $name"), range(4, 9)),
            Form("scores", ["Rewrite these scores as a numbered list: $items"], Records("$n. $name ($price)")),
        ],
    },
    _draw,
)

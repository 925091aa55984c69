"""Continue a table whose first rows are given."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from random import Random

from ditto.tasks.content import draw_rows, fill_each, listings, mention, varying_slots
from ditto.tasks.form import Exercise, Form, Kind, fill, sharing
from ditto.tasks.text_check import holds_records

_GIVEN_ROWS = 2


@dataclass(frozen=True)
class Table:
    """The lines above the rows, and the template of a row."""

    heading: str
    row: str


def _draw(wording: str, layout: Table, size: int, rng: Random) -> Exercise:
    values = draw_rows(_GIVEN_ROWS + size, rng)
    rows = fill_each(layout.row, values)
    begun = "\n".join([layout.heading, *rows[:_GIVEN_ROWS]])
    missing = listings(mention(layout.row, values[_GIVEN_ROWS:])) if varying_slots(layout.row) else {}
    request = fill(wording, missing, table=begun, last=len(rows), size=size)
    return Exercise(request, "\n".join([layout.heading, *rows]), partial(_accepts, layout.heading, rows), begun)


def _accepts(heading: str, rows: Sequence[str], reply: str) -> bool:
    """The whole table is right, and so are the new rows alone."""
    return any(holds_records(reply, part, on_own_lines=True, heading=heading) for part in (rows, rows[_GIVEN_ROWS:]))


def _markdown(columns: str, row: str) -> Table:
    return Table(f"| {columns} |\n|{'---|' * (columns.count('|') + 1)}", f"| {row} |")


_TRAIN_ITEM_WORDINGS = (
    "$table\n\nExtend this with $items_and. The other columns stay the same.",
    "Finish my table. Still missing: $items_semicolons.\n\n$table",
    "So far I have:\n$table\n\nAppend these, in order, and show everything:\n$items_bullets",
    "The sheet below needs $size more entries, namely $items_and. Write out the full sheet.\n$table",
    "New data:\n$items_lines\n\nOld data:\n$table\n\nPut the new data after the old, in the same layout.",
    "Can you carry on in the same way for $items_and?\n\n$table",
)
_TRAIN_ITEM_LAYOUTS = {
    "stock in Markdown": _markdown("Item | Quantity | Status", "$thing | $amount | $status"),
    "trips in Markdown": _markdown("No. | City | Remark", "$n | $city | $note"),
    "staff in Markdown": _markdown("Name | Job | Since", "$name | $job | $year"),
    "orders in CSV": Table("id,food,quantity,status", "$n,$food,$count,$status"),
    "rota with tabs": Table("name\tday\tplace", "$name\t$day\t$place"),
    "animals with semicolons": Table("animal;count;remark", "$animal;$amount;$note"),
    "LaTeX": Table(r"Item & Price & Year \\", r"$thing & $price & $year \\"),
    "HTML": Table("<tr><th>City</th><th>State</th></tr>", "<tr><td>$city</td><td>$status</td></tr>"),
}
_TRAIN_COUNTED_WORDINGS = (
    "$table\n\nKeep going until the number reaches $last. Nothing else changes.",
    "Write this out in full, so that it has $last entries in all:\n$table",
    "I need $size more entries that follow the same pattern.\n\n$table",
    "Fill the sheet down to number $last, then stop.\n$table",
)
_TRAIN_COUNTED_LAYOUTS = {
    "payments in Markdown": _markdown("Month | Payment | Status", "$n | $amount | $status"),
    "sensors in CSV": Table("sensor,reading,year,remark", "S$n,$amount,$year,$note"),
    "lessons with slashes": Table("lesson / day / place", "Lesson $n / $day / $place"),
    "aligned builds": Table("BUILD   ERRORS   STATE", "#$n      $amount        $status"),
}

TABLE = Kind(
    "table",
    {
        "train": [
            *sharing(_TRAIN_ITEM_WORDINGS, _TRAIN_ITEM_LAYOUTS, range(2, 9)),
            *sharing(_TRAIN_COUNTED_WORDINGS, _TRAIN_COUNTED_LAYOUTS, range(2, 9)),
        ],
        "validation": [
            Form(
                "boxes",
                ["$table\n\nComplete the table for boxes 1 to $last."],
                Table("Box, location", "Box $n, $place"),
            ),
            Form(
                "members",
                ["Add rows for $items_and to this table:\n$table"],
                Table("Name | Status", "$name | $status"),
                range(2, 5),
            ),
            Form(
                "seats",
                ["$table\n\nComplete the table for seats 1 to $last."],
                Table("Seat, state", "Seat $n, $status"),
            ),
        ],
        "test": [
            Form(
                "days",
                ["Continue this table until Day $last:\n$table"],
                Table("Day - place", "Day $n - $place"),
                range(3, 6),
            ),
            Form(
                "visits",
                ["Update this table by adding the cities $items_and:\n$table"],
                Table("City, year", "$city, $year"),
                range(2, 5),
            ),
            Form(
                "rooms",
                ["Complete this table for rooms 1 to $last:\n$table"],
                Table("Room | Status", "Room $n | $status"),
                range(3, 6),
            ),
        ],
    },
    _draw,
)

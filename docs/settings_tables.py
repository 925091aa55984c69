"""Writes the tables of docs/settings.md from the settings classes: python docs/settings_tables.py"""

import json
from dataclasses import fields
from pathlib import Path

from ditto.jobs.run_config import SECTIONS

PAGE = Path(__file__).with_name("settings.md")
MARK = "<!-- Everything below is written by docs/settings_tables.py. -->\n"


def table(section: str) -> str:
    rows = (
        f"| `{spec.name}` | `{json.dumps(spec.default)}` | {spec.metadata['help']} |\n"
        for spec in fields(SECTIONS[section])
    )
    return f"\n## {section}\n\n| Key | Default | Meaning |\n|---|---|---|\n" + "".join(rows)


def page() -> str:
    written_by_hand = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    return written_by_hand + MARK + "".join(table(section) for section in SECTIONS if section != "training")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

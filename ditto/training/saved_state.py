"""What a trainer's checkpoint holds of ditto: the recipe's settings, and its sources' memory."""

import json
from collections import Counter
from dataclasses import asdict

from ditto.data.examples import Example, Row
from ditto.errors import DittoError
from ditto.recipe.config import LONG_SETTINGS, SHORT_SETTINGS, DittoConfig
from ditto.recipe.released import as_released
from ditto.recipe.stream import Memory
from ditto.recipe.token_usage import TokenUsage
from ditto.storage import Json

_VERSION = 2


def save_state(config: DittoConfig, memory: Memory) -> str:
    queues = {name: list(map(asdict, rows)) for name, rows in memory.queues.items()}
    content = {"examples": list(map(asdict, memory.examples)), "queues": queues, "counts": memory.counts}
    return json.dumps({"version": _VERSION, "config": asdict(config), **content, "usage": vars(memory.usage)})


def load_state(saved: str, given: DittoConfig) -> tuple[DittoConfig, Memory]:
    """The settings that the run began with, and its memory. `given` is what the resuming trainer was made with."""
    content = json.loads(saved)
    if content["version"] == 1:
        content = _from_version_1(content, given)
    if content["version"] != _VERSION:
        raise DittoError(f"The checkpoint's ditto state has format version {content['version']}. Upgrade ditto.")
    queues = {name: [Row(**row) for row in rows] for name, rows in content["queues"].items()}
    examples = [Example(**example) for example in content["examples"]]
    memory = Memory(examples, queues, Counter(content["counts"]), _usage(content.get("usage", {})))
    # A setting that the program changes is the user's wish. One that it leaves alone keeps the run's default.
    changed = {name: getattr(given, name) for name in given.changed(asdict(given))}
    if DittoConfig(**content["config"]).mines_long_answers != given.mines_long_answers and changed.keys() & {
        *LONG_SETTINGS,
        *SHORT_SETTINGS,
    }:
        raise DittoError(
            "The checkpoint began with another recipe than ditto_config. Resume with the same, or with none."
        )
    return DittoConfig(**content["config"] | changed), memory


def _usage(saved: Json) -> TokenUsage:
    """JSON has turned the token ids into strings."""
    return TokenUsage(**{side: Counter({int(id_): n for id_, n in counts.items()}) for side, counts in saved.items()})


def _from_version_1(content: Json, given: DittoConfig) -> Json:
    """Version 1 has no settings, so they are read off the same program's as that release would have."""
    return {
        "version": 2,
        "config": asdict(as_released(given)),
        "examples": content["examples"],
        "queues": {"mined": content["mined"]},
        "counts": {"skipped_rows": content["skipped_rows"]},
    }

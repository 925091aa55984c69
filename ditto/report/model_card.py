"""The README of a trained model's folder."""

from pathlib import Path

import regex
import yaml

from ditto.io.files import printable
from ditto.report.tables import before_after_table
from ditto.storage import Json, write_atomically


def write_model_card(results: Json, folder: Path) -> None:
    original = results["model"]
    metadata: Json = {"library_name": "transformers", "tags": ["ditto", "repetition"]}
    # The hub accepts only its own names here.
    if not Path(original).exists():
        metadata["base_model"] = original
    evaluation = results["config"]["evaluation"]
    write_atomically(
        folder / "README.md",
        f"---\n{yaml.safe_dump(metadata)}---\n\n# {_as_text(Path(original).name)}, trained out of repetition loops\n\n"
        f"{_as_text(results['verdict']['text'])}\n\n{before_after_table(results).markdown()}\n"
        f"Measured on {results['after']['count']} held-out prompts with {evaluation['decoding']} decoding of up to "
        f"{evaluation['new_tokens']} tokens. Brackets hold 95% intervals. Trained with ditto "
        f"{results['versions']['ditto']}, seed {results['seed']}. The original model's licence applies.\n",
    )


def _as_text(content: str) -> str:
    """Names come from the user's files, and must not become Markdown or HTML."""
    return regex.sub(r"[\\`*_\[\]<>|&#~!]", r"\\\g<0>", printable(content))

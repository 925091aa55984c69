"""Saving a model whose weights are changed with no training."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ditto import ranks
from ditto.jobs.folder import appearing_whole
from ditto.models.loading import Checkpoint
from ditto.models.widening import widen
from ditto.neurons.edits import scale_in_weights
from ditto.storage import Json


def save_edited(original: Checkpoint, neurons: list[Json], factor: float, target: Path) -> None:
    _save_changed(original, partial(scale_in_weights, neurons=neurons, factor=factor), target)


def widened(original: Checkpoint, target: Path) -> Checkpoint:
    """It stays on disk, as the base of the adapter."""
    if not target.exists():
        _save_changed(original, widen, target)
    return Checkpoint(str(target), original.options)


def _save_changed(original: Checkpoint, change: Callable[[Any], None], target: Path) -> None:
    with appearing_whole(target) as folder:
        if ranks.is_main():
            model = original.load_for_saving(original.saved_dtype)
            change(model)
            model.save_pretrained(folder)
            original.tokenizer.save_pretrained(folder)

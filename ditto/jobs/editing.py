"""Saving a model whose repetition neurons are scaled in its weights."""

from pathlib import Path

from ditto import ranks
from ditto.jobs.folder import appearing_whole
from ditto.models.loading import Checkpoint
from ditto.neurons.edits import scale_in_weights
from ditto.storage import Json


def save_edited(original: Checkpoint, neurons: list[Json], factor: float, target: Path) -> None:
    with appearing_whole(target) as folder:
        if ranks.is_main():
            model = original.load_for_saving(original.saved_dtype)
            scale_in_weights(model, neurons, factor)
            model.save_pretrained(folder)
            original.tokenizer.save_pretrained(folder)

"""A tokenised corpus in a folder, from which other ranks and a resumed run read it."""

from dataclasses import asdict, replace
from pathlib import Path

import datasets

from ditto import storage
from ditto.data.corpus import Corpus
from ditto.data.examples import Example, Row

_LISTS = {"validation": Example, "test": Example, "whole_rows": Example, "logged_loops": Row, "served_answers": Row}


def save_corpus(corpus: Corpus | None, warnings: list[str], folder: Path) -> None:
    """With the warnings that reading gave. None stands for a source that had nothing to use."""
    if corpus:
        corpus.train.save_to_disk(folder / "train")
    # Written last, so that a folder which has it is whole.
    storage.save(
        folder / "corpus.json", {"corpus": corpus and asdict(replace(corpus, train=None)), "warnings": warnings}
    )


def is_saved(folder: Path) -> bool:
    return (folder / "corpus.json").exists()


def load_corpus(folder: Path) -> tuple[Corpus | None, list[str]]:
    saved = storage.load(folder / "corpus.json")
    if not (content := saved["corpus"]):
        return None, saved["warnings"]
    lists = {name: [kind(**item) for item in content[name]] for name, kind in _LISTS.items()}
    return Corpus(**{**content, **lists, "train": datasets.load_from_disk(folder / "train")}), saved["warnings"]

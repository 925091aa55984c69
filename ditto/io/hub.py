"""Data sets of the Hugging Face hub."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ditto.errors import DittoError
from ditto.io.formats import Record


def hub_splits(name: str, subset: str | None, streaming: bool) -> dict[str, Callable[[], Iterator[Record]]]:
    """A reader for each split. With `streaming`, only what is read is fetched."""
    path = Path(name)
    looks_like_hub_name = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) and not path.suffix[1:].isalpha()
    if not looks_like_hub_name or (path.parent.name and path.parent.exists()):
        raise DittoError(f"No such file or folder: {name}. Check the path.")
    import datasets  # slow to import, and local files do not need it

    try:
        splits = datasets.load_dataset(name, subset, streaming=streaming)
    except Exception as error:  # the hub's client raises many unrelated types
        # datasets tells of a gate in words only.
        if re.search(r"\bgated (dataset|repo)", str(error)):
            raise DittoError(
                f"{name} is a gated data set. Ask for access on its page on the hub, then run `hf auth login`."
            ) from error
        cause = str(error).strip().partition("\n")[0]
        raise DittoError(
            f"{name} is no file or folder, and could not be loaded as a hub data set: {cause} "
            "Check the name, --subset and the network."
        ) from error

    def records(split: str) -> Iterator[Record]:
        for number, row in enumerate(splits[split], start=1):
            yield Record(f"{name}, {split} row {number}", row)

    return {split: partial(records, split) for split in splits}

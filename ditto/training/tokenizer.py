"""Finding the tokenizer of a trainer that was perhaps not given one."""

from typing import Any

from torch import nn
from transformers import AutoTokenizer

from ditto.errors import DittoError
from ditto.models.structure import base_of


def find_tokenizer(model: nn.Module, *holders: Any) -> Any:
    """A tokenizer given directly, held by a processor or a collator, or saved with the model; else None."""
    for holder in holders:
        if hasattr(candidate := getattr(holder, "tokenizer", holder), "added_tokens_decoder"):
            return candidate
    if not (name := base_of(model).name_or_path):
        return None
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError):
        return None
    # A folder with no tokenizer's files can yield an empty one.
    return tokenizer if tokenizer("a", add_special_tokens=False)["input_ids"] else None


def require_tokenizer(model: nn.Module, *holders: Any) -> Any:
    if (tokenizer := find_tokenizer(model, *holders)) is None:
        raise DittoError("ditto needs the tokenizer to find sentences. Give the trainer processing_class=tokenizer.")
    return tokenizer

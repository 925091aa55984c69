"""Faults of the tokenizer and the data: those that look like looping, and those that would crash obscurely."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from ditto.data.examples import examples_in_batch
from ditto.errors import DittoError
from ditto.models.structure import as_ids, base_of, configured, end_ids, is_seq2seq
from ditto.text.loops import find_loop

logger = logging.getLogger(__name__)

_MOST_CHECKED = 64


def check_end_tokens(model: nn.Module, tokenizer: Any) -> None:
    ends = as_ids(configured(model, "eos_token_id"))
    if ends and tokenizer.eos_token_id is not None and tokenizer.eos_token_id not in ends:
        logger.warning(
            "The tokenizer's EOS is %s (%r), but the model stops at %s. A model that learns one and waits for the "
            "other never ends its text. Add the tokenizer's to model.generation_config.eos_token_id.",
            *(tokenizer.eos_token_id, tokenizer.eos_token, sorted(ends)),
        )


def check_token_ids(model: nn.Module, batches: Sequence[Mapping[str, Any]]) -> None:
    """A tokenizer may have more tokens than the model, as Gemma's does, so long as none of those is used."""
    size = base_of(model).config.get_text_config().vocab_size
    if (highest := max(int(batch["input_ids"].max()) for batch in batches)) >= size:
        raise DittoError(
            f"The data has the token {highest}, and the model only {size} embeddings. "
            "After adding tokens, call model.resize_token_embeddings(len(tokenizer))."
        )


def check_first_batches(model: nn.Module, tokenizer: Any, batches: Sequence[Mapping[str, Any]]) -> None:
    examples = [example for batch in batches for example in examples_in_batch(batch, is_seq2seq(model))][:_MOST_CHECKED]
    ends = end_ids(model, tokenizer)
    ends_learned = [
        learned
        for example in examples
        for token, learned, follows_learned in zip(
            example.tokens[1:], example.learned[1:], example.learned, strict=False
        )
        if token in ends and follows_learned
    ]
    if ends_learned and not any(ends_learned):
        logger.warning(
            "EOS is masked in the labels, as padding is, so the model will not learn to stop. Give the tokenizer a "
            "pad token of its own, or use a collator that masks by position, such as DataCollatorForSeq2Seq."
        )
    taught = ([token for token, learned in zip(e.tokens, e.learned, strict=True) if learned] for e in examples)
    if looping := sum(find_loop(tokenizer.decode(tokens, skip_special_tokens=True)) is not None for tokens in taught):
        logger.warning("%d of the first %d training rows loop themselves, and teach looping.", looping, len(examples))

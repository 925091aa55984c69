"""Batched generation that drops each row as soon as it is of no more use.

It reads nothing from the checkpoint's generation config, so no shipped anti-repetition option can hide a loop.
"""

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache, GenerationConfig
from transformers.modeling_outputs import BaseModelOutput

from ditto import ranks
from ditto.data.collator import pad_inputs
from ditto.data.examples import Prompt
from ditto.models.head import logits_in, quick_head
from ditto.models.onednn import onednn_layers
from ditto.models.structure import base_of, decoder_start, device_of, evaluating, is_seq2seq, pad_id, unwrap

# (logits of the unfinished rows, their indices among the prompts, every row's tokens so far) -> their next tokens
Choose = Callable[[Tensor, list[int], list[list[int]]], list[int]]

# Dropping rows copies the cache, so it waits for a few.
_WORTH_SHRINKING = 0.9
# These have the padding behind them after the first step, and would apply the whole mask to the one new token.
_STATE_SPACE_FAMILIES = ("mamba", "mamba2", "falcon_mamba")


def generate(
    model: nn.Module,
    prompts: Sequence[Prompt],
    new_tokens: int,
    choose: Choose,
    is_done: Callable[[int, list[int]], bool],
    *,
    keep_rows: bool = False,
) -> list[list[int]]:
    """Each prompt's continuation.

    `is_done(index, tokens)` ends a row. With `keep_rows` it stays in the batch all the same, for hooks that count rows.
    """
    # An encoder-decoder cannot be padded on the left, so the tail of a longer prompt is fed as if it were generated.
    given = min(len(prompt.tokens) for prompt in prompts) if is_seq2seq(model) else None
    rows = [prompt.tokens[:given] for prompt in prompts]
    limits = [len(prompt.tokens) + new_tokens for prompt in prompts]
    with evaluating(model), quick_head(model), onednn_layers(model):
        decoder = _Decoder(
            unwrap(model), [Prompt(row, prompt.source) for row, prompt in zip(rows, prompts, strict=True)]
        )
        in_batch = unfinished = list(range(len(prompts)))
        while True:
            logits = decoder.next_logits()
            free = [row for row in unfinished if len(rows[row]) >= len(prompts[row].tokens)]
            live = logits if free == in_batch else logits[[in_batch.index(row) for row in free]]
            chosen = dict(zip(free, choose(live, free, rows), strict=True)) if free else {}
            for row in unfinished:
                rows[row].append(chosen[row] if row in chosen else prompts[row].tokens[len(rows[row])])
            done = {row for row in free if is_done(row, rows[row]) or len(rows[row]) >= limits[row]}
            unfinished = [row for row in unfinished if row not in done]
            # A sharded model needs every rank in every call, so a rank that is done runs one row on.
            if not ranks.any_rank(bool(unfinished), logits.device):
                break
            staying = unfinished or in_batch[:1]
            if not keep_rows and len(staying) <= _WORTH_SHRINKING * len(in_batch):
                decoder.keep([in_batch.index(row) for row in staying])
                in_batch = staying
            decoder.append([rows[row][-1] for row in in_batch])
    return [row[len(prompt.tokens) :] for row, prompt in zip(rows, prompts, strict=True)]


def beam_search(
    model: nn.Module, prompts: Sequence[Prompt], new_tokens: int, ends: Collection[int], **settings: Any
) -> list[list[int]]:
    """Through transformers, with the checkpoint's own generation config set aside."""
    base = base_of(model)
    shipped = base.generation_config
    base.generation_config = GenerationConfig(
        max_new_tokens=new_tokens,
        eos_token_id=sorted(ends) or None,
        pad_token_id=pad_id(model),
        decoder_start_token_id=decoder_start(model) if is_seq2seq(model) else None,
        use_cache=True,
        **settings,
    )
    try:
        with evaluating(model), quick_head(model), onednn_layers(model):
            inputs = _first_inputs(model, prompts)
            width = inputs.get("decoder_input_ids", inputs["input_ids"]).shape[1]
            outputs = base.generate(**inputs, synced_gpus=ranks.world_size() > 1)[:, width:].tolist()
    finally:
        base.generation_config = shipped
    return [row[: next((at + 1 for at, token in enumerate(row) if token in ends), None)] for row in outputs]


def _first_inputs(model: nn.Module, prompts: Sequence[Prompt]) -> dict[str, Tensor]:
    padding = pad_id(model)
    if is_seq2seq(model):
        inputs = pad_inputs([prompt.source or [padding] for prompt in prompts], padding)
        inputs["decoder_input_ids"] = torch.tensor([[decoder_start(model), *prompt.tokens] for prompt in prompts])
    else:
        inputs = pad_inputs([prompt.tokens for prompt in prompts], padding, left=True)
    return {key: value.to(device_of(model)) for key, value in inputs.items()}


class _Decoder:
    """The tensors and the cache of a batch that is being generated."""

    def __init__(self, model: Any, prompts: Sequence[Prompt]) -> None:
        self._model = model
        self._config = base_of(model).config.get_text_config()
        self._accepted = inspect.signature(type(base_of(model)).forward).parameters
        inputs = _first_inputs(model, prompts)
        self._tokens, self._mask = inputs.get("decoder_input_ids", inputs["input_ids"]), inputs["attention_mask"]
        self._source = inputs["input_ids"] if is_seq2seq(model) else None
        self._encoded: Tensor | None = None
        self._cache: Any = None

    def next_logits(self) -> Tensor:
        new = self._tokens if self._cache is None else self._tokens[:, -1:]
        inputs: dict[str, Any] = {"attention_mask": self._mask, "use_cache": True, "return_dict": True}
        if self._cache is not None:
            name = next((name for name in ("cache", "cache_params") if name in self._accepted), "past_key_values")
            inputs[name] = self._cache
            if self._config.model_type in _STATE_SPACE_FAMILIES:
                del inputs["attention_mask"]
        if getattr(self._config, "output_router_logits", False):
            # The balancing loss that comes with them cannot read a mask that is longer than the input.
            inputs["output_router_logits"] = False
        if self._source is None:
            positions = (self._mask.cumsum(1) - 1).clamp(min=0)[:, -new.shape[1] :]
            optional = {"position_ids": positions, "logits_to_keep": 1}
            inputs |= {"input_ids": new, **{key: value for key, value in optional.items() if key in self._accepted}}
        elif self._encoded is None:
            inputs |= {"input_ids": self._source, "decoder_input_ids": new}
        else:
            encoded: Any = self._encoded
            inputs |= {"encoder_outputs": BaseModelOutput(last_hidden_state=encoded), "decoder_input_ids": new}
        output = self._model(**inputs)
        self._cache = next((value for value in output.values() if isinstance(value, Cache)), None)
        if self._source is not None and self._encoded is None:
            self._encoded = output["encoder_last_hidden_state"]
        return logits_in(output)[:, -1].float()

    def append(self, tokens: list[int]) -> None:
        self._tokens = torch.cat([self._tokens, self._tokens.new_tensor(tokens)[:, None]], dim=1)
        if self._source is None:
            self._mask = nn.functional.pad(self._mask, (0, 1), value=1)

    def keep(self, rows: list[int]) -> None:
        index = self._tokens.new_tensor(rows)
        self._tokens, self._mask = self._tokens[index], self._mask[index]
        if self._encoded is not None:
            self._encoded = self._encoded[index]
        if self._cache is not None:
            self._cache.reorder_cache(index)

"""Running a transformers model on packed rows, and knowing for which models that is right."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from ditto import ranks
from ditto.models.head import logits_in, quick_head
from ditto.models.lean_lora import lean_lora
from ditto.models.onednn import onednn_layers
from ditto.models.packed_cache import PackedCache
from ditto.models.structure import base_of, evaluating, unwrap

# In these, tokens meet only in plain causal attention, and know their place only from `position_ids`.
PACKABLE_FAMILIES = frozenset(
    {
        *("cohere", "gemma", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama", "mistral", "mixtral", "olmo2"),
        *("phi", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3"),
    }
)
# The other kinds change with the longest row of a pass.
_FIXED_ROPE_TYPES = ("default", "linear", "llama3", "yarn")
_ATTENTION = "ditto_packed"

# (a pass's tokens, the indices of those whose logits are wanted, the cache) -> logits [wanted, vocabulary]
PackedForward = Callable[[list[int], list[int], PackedCache], Tensor]


def can_pack(model: nn.Module, longest: int) -> bool:
    """Whether packed rows of up to `longest` tokens are known to give this model's own logits."""
    base = base_of(model)
    config = base.config
    is_stock = config.model_type in PACKABLE_FAMILIES and type(base).__module__.startswith("transformers.models.")
    # Attention is one call a row, which suits a CPU only; and the ranks of a sharded model must keep in step.
    is_on_one_cpu = ranks.world_size() == 1 and all(parameter.is_cpu for parameter in model.parameters())
    return (
        is_stock
        and is_on_one_cpu
        and _attends_to_whole_past(config, longest)
        and _has_fixed_positions(config)
        and _has_only_plain_adapters(unwrap(model))
        and not _has_foreign_hooks(model)
    )


@contextmanager
def packed(model: nn.Module) -> Iterator[PackedForward]:
    """The model's forward pass over packed rows. Afterwards the model is as it was."""
    AttentionInterface.register(_ATTENTION, _attention)
    config = base_of(model).config
    with ExitStack() as stack:
        stack.enter_context(evaluating(model))
        stack.enter_context(quick_head(model))
        stack.enter_context(onednn_layers(model))
        stack.enter_context(lean_lora(model))
        stack.callback(setattr, config, "_attn_implementation", config._attn_implementation)
        config._attn_implementation = _ATTENTION
        yield partial(_forward, unwrap(model))


def _forward(model: nn.Module, tokens: list[int], wanted: list[int], cache: PackedCache) -> Tensor:
    output = model(
        input_ids=torch.tensor([tokens]),
        position_ids=cache.positions[None],
        logits_to_keep=torch.tensor(wanted, dtype=torch.long),
        use_cache=False,
        return_dict=True,
        packed_cache=cache,
    )
    return logits_in(output)[0].float()


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, *_: object, packed_cache: PackedCache, **settings: Any
) -> tuple[Tensor, None]:
    """The cache's attention, in the form of transformers' attention functions."""
    return packed_cache.attend(module.layer_idx, query, key, value, settings.get("scaling")), None


def _attends_to_whole_past(config: Any, longest: int) -> bool:
    is_causal = getattr(config, "is_causal", True) and not getattr(config, "use_bidirectional_attention", False)
    window = getattr(config, "sliding_window", None) or longest
    return is_causal and window >= longest and not getattr(config, "attn_logit_softcapping", None)


def _has_fixed_positions(config: Any) -> bool:
    rope = getattr(config, "rope_parameters", None) or {}
    by_layer_type = [value for value in rope.values() if isinstance(value, dict)]
    return all(each.get("rope_type", "default") in _FIXED_ROPE_TYPES for each in (rope, *by_layer_type))


def _has_only_plain_adapters(model: nn.Module) -> bool:
    """Learned prompts add tokens, and an activated LoRA searches each row for its trigger."""
    adapters = getattr(model, "peft_config", {}).values()
    return all(adapter.peft_type == "LORA" and not adapter.alora_invocation_tokens for adapter in adapters)


def _has_foreign_hooks(model: nn.Module) -> bool:
    """A hook may count on one row for each prompt. Not so transformers' own, or one marked `reads_packed_rows`."""
    hooks = (
        hook for module in model.modules() for hook in (module._forward_pre_hooks | module._forward_hooks).values()
    )
    return not all(
        getattr(hook, "__module__", "").startswith("transformers.") or hasattr(hook, "reads_packed_rows")
        for hook in hooks
    )

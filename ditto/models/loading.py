"""Loading a model safely, on the best device at hand, with errors that say what to do."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any, Literal

import torch
import transformers
from accelerate import PartialState
from transformers.integrations import deepspeed
from transformers.models.auto import modeling_auto

from ditto.data.vocabulary import Vocabulary
from ditto.errors import DittoError, require_extra
from ditto.models.layers import fuse_activations
from ditto.models.structure import as_ids, position_limit
from ditto.options import Options, option


@dataclass(frozen=True, kw_only=True)
class LoadOptions(Options):
    """How a model is loaded and saved."""

    dtype: Literal["auto", "float32", "bfloat16", "float16"] = option(
        "auto",
        "The type of frozen and of saved weights; trained ones are float32. auto: saved in the type that they came in, "
        "and held in bfloat16 on a GPU that has it.",
    )
    load_in_4bit: bool = option(False, "Hold the frozen weights in NF4, with the bitsandbytes extra. It needs --lora.")
    attention: str | None = option(None, "transformers' attn_implementation, such as sdpa or flash_attention_2.")
    trust_remote_code: bool = option(False, "Run the code that the model's repository ships.")
    allow_pickle: bool = option(False, "Load weights that are not safetensors. A pickle can run code.")


def fast_precision() -> str | None:
    """The name of the mixed precision to train in on this machine; None where float32 is the choice."""
    if not torch.cuda.is_available():
        return None
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


class Checkpoint:
    """A model by its hub name or folder. The config and tokenizer load at once, so mistakes show before long work."""

    def __init__(self, name: str, options: LoadOptions | None = None, *, must_generate: bool = True) -> None:
        self.name, self.options = name, options or LoadOptions()
        if self.options.load_in_4bit:
            require_extra("bitsandbytes", "--load-in-4bit")
        self._base = self._adapter_base() or name
        with self._explaining():
            self.config = self._from(transformers.AutoConfig, self._base)
            if must_generate:
                self._check_generates()
            has_own_tokenizer = self._base == name or (Path(name) / "tokenizer_config.json").exists()
            self.tokenizer = self._from(transformers.AutoTokenizer, name if has_own_tokenizer else self._base)
        if not self.tokenizer("a", add_special_tokens=False)["input_ids"]:
            raise DittoError(f"{name} has no usable tokenizer. Save one beside the model with save_pretrained.")
        self.is_adapter = self._base != name
        self.seq2seq = bool(self.config.is_encoder_decoder)
        self.is_chat = bool(self.tokenizer.chat_template) and not self.seq2seq

    @cached_property
    def ends(self) -> set[int]:
        """Every token that ends a text, by the word of the tokenizer, the model or its generation config."""
        configs = [self.tokenizer, self.config.get_text_config()]
        with suppress(OSError):
            configs.append(transformers.GenerationConfig.from_pretrained(self._base))
        return {token for config in configs for token in as_ids(getattr(config, "eos_token_id", None))}

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.tokenizer, self.ends)

    def check_length(self, tokens: int, setting: str) -> None:
        if tokens > (limit := position_limit(self.config)):
            raise DittoError(f"{setting} comes to {tokens} tokens, but {self.name} has {limit} positions. Lower it.")

    @property
    def saved_dtype(self) -> torch.dtype:
        stored = self.config.dtype or self.config.get_text_config().dtype or torch.float32
        dtype: torch.dtype = stored if self.options.dtype == "auto" else getattr(torch, self.options.dtype)
        return dtype

    def weight_size(self) -> float:
        """The root mean square of the entries of the median weight matrix."""
        weights = self.load_for_checking().named_parameters()
        matrices = (weight.detach().float() for name, weight in weights if weight.ndim > 1 and "lora_" not in name)
        return median(float(matrix.square().mean().sqrt()) for matrix in matrices)

    def load_for_checking(self) -> Any:
        """On the CPU and in the stored type, in which the weights are mapped from their file and not copied."""
        with _unsharded():
            return self._load(self._with_head(), "auto", keep_adapter=True)

    def load(self) -> Any:
        """For inference, on the best device. An adapter is merged, unless 4 bits would round it away."""
        with _unsharded():
            if self.options.load_in_4bit:
                return self._load_in_4bit().eval()
            return self._load(self._with_head(), self.frozen_dtype).to(best_device()).eval()

    def load_for_training(self, lora: bool) -> Any:
        """On the CPU: the trainer places the weights and mixes the precision. Under `lora` an adapter stays apart."""
        if self.options.load_in_4bit:
            return self._load_in_4bit()
        return self._load(self._with_head(), self.frozen_dtype if lora else torch.float32, keep_adapter=lora)

    def load_for_saving(self, dtype: torch.dtype) -> Any:
        """On the CPU, with any adapter merged."""
        with _unsharded():
            return self._load(self._with_head(), dtype)

    def load_body(self) -> Any:
        """The model without its head; of an encoder-decoder, the encoder."""
        with _unsharded():
            model = self._load(transformers.AutoModel, self.frozen_dtype).to(best_device()).eval()
        return model.get_encoder() if self.seq2seq else model

    def skeleton(self, dtype: torch.dtype) -> Any:
        """The model with new weights, for counting its memory."""
        return self._with_head().from_config(self.config, dtype=dtype, trust_remote_code=self.options.trust_remote_code)

    @property
    def frozen_dtype(self) -> torch.dtype:
        if self.options.dtype != "auto":
            return self.saved_dtype
        return torch.bfloat16 if fast_precision() == "bf16" else torch.float32

    def _with_head(self) -> Any:
        if self.seq2seq:
            return transformers.AutoModelForSeq2SeqLM
        return transformers.AutoModelForImageTextToText if self._sees_images() else transformers.AutoModelForCausalLM

    def _sees_images(self) -> bool:
        """The class for text alone would drop such a checkpoint's vision tower."""
        with_images = modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES.get(self.config.model_type)
        return with_images in (self.config.architectures or [])

    def _load_in_4bit(self) -> Any:
        quantization = transformers.BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=self.frozen_dtype,
        )
        placement = {"quantization_config": quantization, "device_map": {"": best_device()}}
        return self._load(self._with_head(), self.frozen_dtype, keep_adapter=True, **placement)

    def _load(self, auto: Any, dtype: torch.dtype | str, keep_adapter: bool = False, **settings: Any) -> Any:
        settings |= {"dtype": dtype, "use_safetensors": None if self.options.allow_pickle else True}
        if self.options.attention:
            settings["attn_implementation"] = self.options.attention
        with self._explaining():
            model = self._from(auto, self._base, **settings)
            if self.is_adapter:
                model = self._with_adapter(model, keep_adapter)
        fuse_activations(model)
        return model

    def _from(self, auto: Any, name: str, **settings: Any) -> Any:
        return auto.from_pretrained(name, trust_remote_code=self.options.trust_remote_code, **settings)

    def _adapter_base(self) -> str | None:
        if not (Path(self.name) / "adapter_config.json").exists():
            return None
        require_extra("peft", "Loading an adapter")
        from ditto.models.adapters import base_name

        return base_name(self.name)

    def _with_adapter(self, model: Any, keep_apart: bool) -> Any:
        from ditto.models.adapters import load_saved, merge_saved

        if not self.options.allow_pickle and not (Path(self.name) / "adapter_model.safetensors").exists():
            raise OSError("no file named adapter_model.safetensors")
        return (load_saved if keep_apart else merge_saved)(model, self.name)

    def _check_generates(self) -> None:
        kind = self.config.model_type
        is_decoder = getattr(self.config, "is_decoder", False)
        is_masked = kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not is_decoder
        is_causal = kind in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or hasattr(self.config, "auto_map")
        if not self.config.is_encoder_decoder and (is_masked or not (is_causal or self._sees_images())):
            raise DittoError(
                f"{self.name} is an encoder-only or other model ({kind}) that does not generate text. "
                "Use a causal or an encoder-decoder language model."
            )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except DittoError:
            raise
        except Exception as error:  # the hub's client, safetensors and transformers share no base class
            if "trust_remote_code" in str(error):
                fix = "It runs code of its own; if you trust that code, pass --trust-remote-code."
            elif "model.safetensors" in str(error):
                fix = "Only safetensors are loaded; if you trust its pickled weights, pass --allow-pickle."
            elif "gated repo" in str(error):
                fix = "Ask for access on its page on the hub, then run `hf auth login`."
            elif Path(self.name).exists():
                fix = "Give a folder written by save_pretrained, with the model and its tokenizer."
            else:
                fix = "Check the spelling and the network, or give a local folder."
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise DittoError(f"Cannot load the model {self.name}: {cause} {fix}") from error


@contextmanager
def _unsharded() -> Iterator[None]:
    """Once ZeRO-3 is configured, every model loads in shards, which only the trainer's engine can run."""
    configured = deepspeed._hf_deepspeed_config_weak_ref
    deepspeed.unset_hf_deepspeed_config()
    try:
        yield
    finally:
        deepspeed._hf_deepspeed_config_weak_ref = configured


def best_device() -> torch.device:
    # A trainer or launcher that has chosen a device has done so for this process.
    if PartialState._shared_state:
        return torch.device(PartialState().device)
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")

"""Tiny random models, a tokenizer and texts, shared by the tests and the processes that they start."""

import json
import random
from functools import cache

import torch
import transformers
import yaml
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast, TrainingArguments

from ditto import DittoConfig, DittoTrainer, EvaluationConfig, NeuronConfig
from ditto.data.collator import Collator

VOCABULARY = 400
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
# The recipe v0.1 with every part on, in small.
RECIPE = {
    "mined_tokens": 12,
    "mined_prefix": (4, 6),
    "mine_every": 3,
    "copy_length": 24,
    "row_length": 20,
    "pseudo_share": 0.5,
}
EVALUATION = EvaluationConfig(
    prompts=5, prefix_tokens=6, new_tokens=14, perplexity_rows=3, probe_sentences=2, probe_copies=3, task_count=2
)
NEURONS = NeuronConfig(
    texts=3,
    intervention_texts=2,
    max_candidates=32,
    batch_size=16,
    greedy_tokens=30,
    margin=6,
    window=4,
    counts=(2, 64),
)

_SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
_ROTARY = {**_SIZES, "num_key_value_heads": 2, "head_dim": 8}
FAMILIES = {
    "gpt2": {
        "n_embd": 16,
        "n_inner": 32,
        "n_layer": 2,
        "n_head": 2,
        "resid_pdrop": 0,
        "embd_pdrop": 0,
        "attn_pdrop": 0,
    },
    "gpt_neox": _SIZES,
    "llama": _ROTARY,
    "mistral": _ROTARY,
    "qwen2": _ROTARY,
    "gemma2": {**_ROTARY, "final_logit_softcapping": 0.5},
    "cohere": {**_ROTARY, "logit_scale": 0.25},
    "granite": {**_ROTARY, "logits_scaling": 4.0},
    "phi": _SIZES,
    "opt": {**_SIZES, "ffn_dim": 32, "word_embed_proj_dim": 16, "dropout": 0.0},
    "bloom": {"hidden_size": 8, "n_layer": 2, "n_head": 2},
    "mixtral": {**_ROTARY, "num_local_experts": 2, "num_experts_per_tok": 1},
    "bert": _SIZES,
    "bart": {
        **{"d_model": 16, "dropout": 0.0, "decoder_start_token_id": 2},
        **{
            f"{side}_{key}": value
            for side in ("encoder", "decoder")
            for key, value in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 32))
        },
    },
    "t5": {
        "d_model": 16,
        "d_kv": 8,
        "d_ff": 32,
        "num_layers": 2,
        "num_heads": 2,
        "dropout_rate": 0.0,
        "decoder_start_token_id": 0,
    },
}


def prose(seed, sentences=4):
    rng = random.Random(seed)
    parts = (
        ["The cat", "A baker", "My sister", "The old king", "Our teacher", "That dog", "One child"],
        ["found", "painted", "sold", "carried", "dropped", "wanted", "hid"],
        ["a red box", "two apples", "the map", "some bread", "her coat", "his boat", "nine coins"],
    )
    return " ".join(" ".join(rng.choice(part) for part in parts) + "." for _ in range(sentences))


@cache
def _trained_tokenizer():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    settings = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<pad>", "<s>", "</s>", "<|turn|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([*map(prose, range(100)), "user assistant system squared numbers between"], settings)
    return backend.to_str()


def tokenizer(chat=False):
    made = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_trained_tokenizer()), pad_token="<pad>", bos_token="<s>", eos_token="</s>"
    )
    made.chat_template = CHAT_TEMPLATE if chat else None
    return made


def model(family="llama", **changes):
    torch.manual_seed(0)
    tokens = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    positions = {} if family in ("t5", "bloom") else {"max_position_embeddings": 256}
    config = transformers.AutoConfig.for_model(family, **{**tokens, **positions, **FAMILIES[family], **changes})
    auto = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    return auto.from_config(config).eval()


def looping_model(family="gpt2"):
    """With its head tied to large embeddings, a random model says its last token for ever."""
    made = model(family, tie_word_embeddings=True)
    with torch.no_grad():
        made.get_input_embeddings().weight.mul_(8)
    return made


def rows(count=16):
    """Rows of unequal length."""
    encode = tokenizer()
    return [{"input_ids": encode(prose(seed, 3 + seed % 3))["input_ids"]} for seed in range(count)]


def arguments(folder, kind=TrainingArguments, **changes):
    # Plain SGD, because Adam would hide a gradient of the wrong size.
    defaults = {
        "max_steps": 4,
        "per_device_train_batch_size": 4,
        "optim": "sgd",
        "learning_rate": 0.05,
        "max_grad_norm": 0,
    }
    quiet = {
        "use_cpu": True,
        "save_strategy": "no",
        "logging_steps": 1,
        "disable_tqdm": True,
        "dataloader_pin_memory": False,
    }
    return kind(str(folder), **{**defaults, **quiet, **changes})


def trainer(
    folder, config=None, *, net=None, data=None, callbacks=None, kind=DittoTrainer, eval_dataset=None, **changes
):
    ours = {"ditto_config": config or DittoConfig(**RECIPE)} if kind is DittoTrainer else {}
    return kind(
        model=looping_model() if net is None else net,
        args=arguments(folder, **changes),
        train_dataset=rows() if data is None else data,
        eval_dataset=eval_dataset,
        data_collator=Collator(0),
        processing_class=tokenizer(),
        callbacks=callbacks,
        **ours,
    )


def weights(net):
    return torch.cat([parameter.detach().flatten() for parameter in net.parameters()])


def trained(trainer, **resume):
    trainer.train(**resume)
    return weights(trainer.model)


def logged(trainer, name):
    return [entry[name] for entry in trainer.state.log_history if name in entry]


def save_all(folder):
    """Tiny models, data and a small config."""
    for name, net in (
        ("gpt2", looping_model()),
        ("chat", model()),
        ("bart", model("bart")),
        ("bert", model("bert")),
    ):
        net.save_pretrained(folder / name)
        tokenizer(chat=name == "chat").save_pretrained(folder / name)
    (folder / "texts.txt").write_text("\n".join(map(prose, range(60))))
    for name, keys in (("chats", ("instruction", "output")), ("pairs", ("article", "highlights"))):
        records = (dict(zip(keys, (prose(n, 2), prose(-n, 3)), strict=True)) for n in range(1, 40))
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
    config = {
        "ditto": RECIPE,
        "training": {"max_steps": 4, "logging_steps": 1, "warmup_steps": 0},
        "data": {"max_length": 32, "own_samples": 8},
        "evaluation": vars(EVALUATION),
        "neurons": vars(NEURONS),
        "run": {"validation_prompts": 2},
    }
    (folder / "tiny.yaml").write_text(yaml.safe_dump(config))


@cache
def _stuck_weights():
    encode, net = tokenizer(), model("gpt2", n_embd=32, n_inner=64).train()
    rng, optimizer = random.Random(0), torch.optim.AdamW(net.parameters(), lr=0.01)
    for _ in range(120):
        tails = [
            " That dog hid it." * 14 if rng.random() < 0.75 else " That dog hid it." * rng.randint(1, 3)
            for _ in range(8)
        ]
        ends = ["" if len(tail) > 99 else " My sister sold the map.</s>" for tail in tails]
        texts = [prose(rng.random(), 1) + tail + end for tail, end in zip(tails, ends, strict=True)]
        net(**Collator(0)([{"input_ids": row} for row in encode(texts)["input_ids"]])).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return net.state_dict()


def stuck_model():
    """Trained for a moment to go on with one sentence for ever. It has also seen a way out, which it never takes."""
    net = model("gpt2", n_embd=32, n_inner=64)
    net.load_state_dict(_stuck_weights())
    return net

"""What is run both by the release, in `record.py`, and by today's code, in the tests. Only public names appear.

Every path is relative to a copy of `v0.1/`, since a run's folder records the paths that it was given.
"""

import json
from pathlib import Path

from transformers import (
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    TrainingArguments,
)

from ditto import DittoTrainer

SMALL_ROWS = {"mined_tokens": 12, "mined_prefix": (4, 6), "mine_every": 3, "copy_length": 24, "row_length": 20}
NO_DATA = {"learn_data": False, "data_weight": 6.0, "aversion": 3.5, "relapse": 7.0}
# name: (model, preset, changes). The release calls the preset v0.1 "default".
RECIPES = {
    "v0.1": ("gpt2", "v0.1", {**SMALL_ROWS, "pseudo_share": 0.5}),
    "v0.1 with no data": ("gpt2", "v0.1", {**SMALL_ROWS, **NO_DATA}),
    "v0.1 in turns": ("gpt2", "v0.1", {**SMALL_ROWS, "mix": 0.5, "combine": False}),
    "v0.1 with no anchor": ("gpt2", "v0.1", {**SMALL_ROWS, "anchor": 0.0}),
    "v0.1 with no mined rows": ("gpt2", "v0.1", {**SMALL_ROWS, "mined_share": 0.0, "pseudo_share": 0.5}),
    "v0.1 with no data loss": ("gpt2", "v0.1", {**SMALL_ROWS, "combine": False}),
    "v0.1 on summaries": ("bart", "v0.1", {**SMALL_ROWS, "pseudo_share": 0.5}),
    "paper": ("gpt2", "paper", {}),
    "mle": ("gpt2", "mle", {}),
    "ul_token": ("gpt2", "ul_token", {}),
    "ul_token_seq": ("gpt2", "ul_token_seq", {"mined_tokens": 12, "mined_prefix": (4,)}),
    "scalegrad": ("gpt2", "scalegrad", {}),
}
# These two had faults that are mended. A run that began with them keeps them.
MENDED = ("v0.1 with no mined rows", "v0.1 with no data loss")

# The config names no recipe, so the run rests on the release's defaults. It is stopped after update 2 of 4.
TRAIN = ["train", "gpt2", "--data", "texts.txt", "--config", "small.yaml", "--out"]
NEURONS = ["neurons", "gpt2", "--out", "neurons", "--texts", "2", "--intervention-texts", "1", "--margin", "6"]
NEURONS += ["--greedy-tokens", "30", "--batch-size", "8", "--counts", "2", "--window", "4"]


def trainer(model="gpt2", out="scratch", ditto_config=None, **changes):
    tokenizer, lines = AutoTokenizer.from_pretrained(model), Path("texts.txt").read_text().splitlines()[:16]
    auto = AutoModelForSeq2SeqLM if model == "bart" else AutoModelForCausalLM
    # Plain SGD, because Adam would hide a gradient of the wrong size.
    settings = {"max_steps": 6, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "optim": "sgd"}
    settings |= {"learning_rate": 0.05, "max_grad_norm": 0, "logging_steps": 1, "save_strategy": "no"}
    settings |= {"use_cpu": True, "disable_tqdm": True, "dataloader_pin_memory": False}
    return DittoTrainer(
        model=auto.from_pretrained(model),
        args=TrainingArguments(out, **{**settings, **changes}),
        train_dataset=[dict(tokenizer(line, text_target=line)) for line in lines],
        data_collator=DataCollatorForSeq2Seq(tokenizer),
        processing_class=tokenizer,
        ditto_config=ditto_config,
    )


def logged_steps(trained):
    """Each update's losses and the size of its gradient."""
    steps = (entry for entry in trained.state.log_history if "loss" in entry)
    return [{key: value for key, value in step.items() if key not in ("epoch", "learning_rate")} for step in steps]


def read_json(path):
    return json.loads(Path(path).read_text())

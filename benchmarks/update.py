"""Time, memory and useful FLOP/s of one update of 4 × 512 tokens, beside the stock Trainer and TRL's SFTTrainer."""

import argparse
import tempfile
import time
from contextlib import redirect_stdout
from itertools import pairwise
from statistics import median
from typing import Any

import datasets
import torch
import transformers

from benchmarks.harness import AddedMemory, in_fresh_process, print_table
from ditto import DittoConfig, DittoTrainer
from ditto.evaluation.copy_texts import STORY

MODELS = ("EleutherAI/pythia-70m", "distilbert/distilgpt2")
ROWS, LENGTH = 4, 512
ON_GPU = torch.cuda.is_available()


class Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.ticks: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if ON_GPU:
            torch.cuda.synchronize()
        self.ticks.append(time.perf_counter())


def prepare(name: str, kind: str, steps: int, clock: Clock) -> Any:
    """A trainer of this kind, for a model of the named shape with random weights."""
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.from_pretrained(name), dtype=torch.float32
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.eos_token
    tokens = tokenizer(" ".join(STORY * 4), verbose=False)["input_ids"]
    rows = [tokens[start : start + LENGTH] for start in range(ROWS)]
    settings = {"max_steps": steps, "per_device_train_batch_size": ROWS, "save_strategy": "no", "disable_tqdm": True}
    settings |= {"use_cpu": not ON_GPU, "bf16": ON_GPU, "output_dir": tempfile.gettempdir()}
    data = datasets.Dataset.from_dict({"input_ids": rows, "labels": rows})
    shared = {"model": model, "processing_class": tokenizer, "train_dataset": data, "callbacks": [clock]}
    if kind == "SFTTrainer":
        import trl

        return trl.SFTTrainer(args=trl.SFTConfig(gradient_checkpointing=False, **settings), **shared)
    shared |= {"data_collator": transformers.default_data_collator}
    if kind in ("Trainer", "Trainer with Liger"):
        return transformers.Trainer(
            args=transformers.TrainingArguments(use_liger_kernel="Liger" in kind, **settings), **shared
        )
    config = DittoConfig.paper(mix=1.0 if kind == "DITTO update" else 0.0)
    return DittoTrainer(args=transformers.TrainingArguments(**settings), ditto_config=config, **shared)


def measure(name: str, kind: str, steps: int) -> tuple[float, int, float]:
    """Seconds per update after the first, the memory that training added, and the useful FLOP of an update."""
    clock = Clock()
    with redirect_stdout(None):
        trainer = prepare(name, kind, steps + 1, clock)
        added = AddedMemory()
        trainer.train()
    config = trainer.model.config
    multiplied = trainer.model.num_parameters(exclude_embeddings=True)
    multiplied += config.vocab_size * config.hidden_size * config.tie_word_embeddings
    flop = 6 * ROWS * LENGTH * (multiplied + config.num_hidden_layers * LENGTH * config.hidden_size)
    return median(after - before for before, after in pairwise(clock.ticks)), added(), flop


def matrix_product_speed() -> float:
    size, dtype, device = (8192, torch.bfloat16, "cuda") if ON_GPU else (2048, torch.float32, "cpu")
    matrix, seconds = torch.randn(size, size, dtype=dtype, device=device), []
    for _ in range(9):
        began = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - began)
    return 2 * size**3 / median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--liger", action="store_true", help="Also beside Liger, which needs a GPU.")
    arguments = parser.parse_args()
    kinds = ["Trainer", "MLE update", "DITTO update", "SFTTrainer", *["Trainer with Liger"] * arguments.liger]
    peak, rows = matrix_product_speed(), []
    for name in arguments.models:
        results = {kind: in_fresh_process(measure, name, kind, arguments.steps) for kind in kinds}
        stock_seconds, stock_memory, _ = results["Trainer"]
        for kind, (seconds, memory, flop) in results.items():
            speed = [
                f"{ROWS * LENGTH / seconds:.0f}",
                f"{stock_seconds / seconds:.2f}×",
                f"{flop / seconds / peak:.0%}",
            ]
            rows.append([name.rpartition("/")[2], kind, *speed, f"{memory / 1e9:.2f}", f"{memory / stock_memory:.2f}×"])
    print_table(["Model", "Trainer", "Tokens/s", "Speed", f"Of {peak / 1e9:.0f} GFLOP/s", "Added GB", "Memory"], rows)


if __name__ == "__main__":
    main()

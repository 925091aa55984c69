"""Is changing `Trainer` to `DittoTrainer` safe? Both fine-tune on a task whose right answers repeat themselves."""

import argparse
import json
import tempfile
import time
from contextlib import redirect_stdout
from random import Random

import torch
import transformers

from benchmarks.harness import print_table
from ditto import DittoConfig, DittoTrainer

GOODS = ("rope", "lamps", "nails", "paint", "glue", "tiles", "wire", "soap", "tape", "chalk", "salt", "rice")
TOWNS = ("Porto", "Leeds", "Graz", "Quito", "Perth", "Turin", "Lagos", "Osaka")
TRAINING_ROWS, TEST_ROWS = 300, 40


def order(seed: int) -> tuple[str, str]:
    """A short order, and three JSON records that differ in one value."""
    rng = Random(seed)
    goods, town, count = rng.sample(GOODS, 3), rng.choice(TOWNS), rng.randint(2, 9)
    records = [{"item": item, "count": count, "town": town, "status": "open"} for item in goods]
    return f"Order: {count} each of {', '.join(goods)} to {town}.\nJSON:", " " + json.dumps(records)


def run(name: str, kind: str, steps: int, seed: int) -> tuple[int, float]:
    """The exact answers when left to write, and the seconds of training."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    rows = []
    for prompt, answer in map(order, range(TRAINING_ROWS)):
        asked, answered = tokenizer([prompt, answer + tokenizer.eos_token])["input_ids"]
        rows.append({"input_ids": asked + answered, "labels": [-100] * len(asked) + answered})

    with tempfile.TemporaryDirectory() as folder, redirect_stdout(None):
        settings = {"max_steps": steps, "per_device_train_batch_size": 2, "learning_rate": 5e-5, "seed": seed}
        args = transformers.TrainingArguments(folder, save_strategy="no", disable_tqdm=True, **settings)
        collator = transformers.DataCollatorForSeq2Seq(
            transformers.AutoTokenizer.from_pretrained(name, pad_token=tokenizer.eos_token)
        )
        if kind == "Trainer":
            trainer = transformers.Trainer(model, args, collator, rows)
        else:
            trainer = DittoTrainer(model, args, collator, rows, ditto_config=DittoConfig.preset(kind))
        began = time.process_time()
        trainer.train()
        seconds = time.process_time() - began

    prompts, answers = zip(*map(order, range(TRAINING_ROWS, TRAINING_ROWS + TEST_ROWS)), strict=True)
    inputs = tokenizer(list(prompts), return_tensors="pt", padding=True).to(model.device)
    written = model.eval().generate(**inputs, max_new_tokens=100, do_sample=False, use_cache=True)
    texts = tokenizer.batch_decode(written[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    return sum(text == answer for text, answer in zip(texts, answers, strict=True)), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="EleutherAI/pythia-70m")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--presets", nargs="+", default=["default"])
    arguments = parser.parse_args()
    rows = []
    for seed in arguments.seeds:
        results = {kind: run(arguments.model, kind, arguments.steps, seed) for kind in ("Trainer", *arguments.presets)}
        for kind, (exact, seconds) in results.items():
            rows.append([str(seed), kind, f"{exact} of {TEST_ROWS}", f"{seconds / results['Trainer'][1]:.2f}×"])
    print_table(["Seed", "Trainer or preset", "Exact answers", "CPU time"], rows)


if __name__ == "__main__":
    main()

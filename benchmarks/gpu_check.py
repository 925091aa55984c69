"""Does ditto work on this GPU? The tests of half precision, then LoRA on a random 8B model beside `Trainer`.

Nothing is downloaded. With --tiny it runs anywhere, on a model of a few thousand weights.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from benchmarks.harness import AddedMemory, in_fresh_process, print_table
from ditto import DittoConfig, DittoTrainer
from ditto.data.examples import IGNORE
from ditto.models.adapters import add_lora

UPDATES = 4
METHODS = ("Trainer", "DittoTrainer, MLE", "DittoTrainer, the cure")


class Size(NamedTuple):
    model: dict[str, int]
    row_tokens: int
    answer_tokens: int


LLAMA_8B = Size({"vocab_size": 128256, "intermediate_size": 14336, "num_key_value_heads": 8}, 4096, 128)
TINY = Size({"vocab_size": 300, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}, 64, 16)


def numbered_words(count: int) -> Any:
    words = {word: index for index, word in enumerate(["<pad>", "<s>", "</s>", *(f"w{n}" for n in range(count - 3))])}
    backend = Tokenizer(models.WordLevel(words, unk_token="w0"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", eos_token="</s>")


def measure(method: str, size: Size) -> tuple[float, float] | None:
    """Peak bytes, and trained tokens a second, which for the cure includes its mining. None if memory runs out."""
    transformers.set_seed(0)
    has_gpu, peak = torch.cuda.is_available(), AddedMemory()
    config = transformers.LlamaConfig(**size.model, max_position_embeddings=2 * size.row_tokens)
    with torch.device("cuda" if has_gpu else "cpu"):
        model = add_lora(transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16), rank=16)
    is_cure = method == METHODS[-1]
    # The cure is given prompts, and its own answers fill the rows.
    tokens = torch.randint(3, config.vocab_size, (UPDATES, size.row_tokens - size.answer_tokens * is_cure)).tolist()
    rows = [{"input_ids": row, "labels": [IGNORE] * len(row) if is_cure else row} for row in tokens]
    recipe = DittoConfig(mix=0)
    if is_cure:
        mining = {"answer_tokens": size.answer_tokens, "answer_reuse": 1, "mining_batch_size": 2}
        recipe = DittoConfig.preset("default", learn_data=False, task_share=0, **mining)

    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        settings = {"max_steps": UPDATES, "per_device_train_batch_size": 1, "gradient_checkpointing": True}
        args = transformers.TrainingArguments(folder, bf16=True, use_cpu=not has_gpu, save_strategy="no", **settings)
        shared = {
            "model": model,
            "args": args,
            "train_dataset": rows,
            "processing_class": numbered_words(config.vocab_size),
        }
        trainer = transformers.Trainer(**shared) if method == "Trainer" else DittoTrainer(**shared, ditto_config=recipe)
        began = time.perf_counter()
        try:
            trainer.train()
        except torch.OutOfMemoryError:
            return None
    return peak(), UPDATES * size.row_tokens / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true")
    size = TINY if parser.parse_args().tiny else LLAMA_8B
    if size is LLAMA_8B and not torch.cuda.is_available():
        parser.error("There is no GPU. Add --tiny to try the check itself.")
    tests = Path(__file__).parents[1] / "tests" / "test_precision.py"
    status = subprocess.run([sys.executable, "-m", "pytest", "--quiet", tests], check=False).returncode
    results = {method: in_fresh_process(measure, method, size) for method in METHODS}
    print_table(
        ["Trainer", "Peak GB", "Tokens/s"],
        [
            [method, f"{result[0] / 1e9:.2f}", f"{result[1]:.0f}"] if result else [method, "out of memory", ""]
            for method, result in results.items()
        ],
    )
    sys.exit(status or int(not all(results[method] for method in METHODS[1:])))


if __name__ == "__main__":
    main()

"""How time and memory grow with ten times the work, and what building rows costs beside an update."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from random import Random

import torch

from benchmarks.harness import AddedMemory, in_fresh_process, print_table
from ditto import DittoConfig, score
from ditto.data.collator import Collator
from ditto.data.corpus import DataConfig, Encoder, build_corpus
from ditto.data.examples import Prompt
from ditto.evaluation.copy_texts import STORY
from ditto.generation.decoding import Decoding
from ditto.generation.local import LocalGenerator
from ditto.io.reading import Source
from ditto.models.loading import Checkpoint
from ditto.recipe.build import build_recipe
from ditto.recipe.stream import Memory
from ditto.recipe.stream_loss import StreamLoss
from ditto.training.planner import Planner, rows_of

MODEL = "EleutherAI/pythia-70m"


def paragraph(seed: int) -> str:
    return " ".join(Random(seed).sample(STORY, len(STORY)))


def timed(work: Callable[[], object]) -> tuple[float, int]:
    added, began = AddedMemory(), time.perf_counter()
    work()
    return time.perf_counter() - began, added()


def prepare_data(megabytes: int) -> tuple[float, int]:
    encoder = Encoder(Checkpoint(MODEL).vocabulary, DataConfig(), seq2seq=False)
    with tempfile.TemporaryDirectory() as name:
        path = Path(name) / "text.txt"
        with path.open("w") as file:
            file.writelines(paragraph(seed) + "\n" for seed in range(megabytes * 10**6 // len(paragraph(0))))
        return timed(lambda: build_corpus(Source(str(path), purpose="causal"), encoder, 128, 150, Path(name)))


def score_loop(megabytes: int) -> tuple[float, int]:
    text = "The valve is red. " * (megabytes * 10**6 // 18)
    return timed(lambda: score([text]))


def write(prompts: int, tokens: int) -> tuple[float, int]:
    """Sampled, since drafts would make a loop nearly free."""
    checkpoint = Checkpoint(MODEL)
    generator = LocalGenerator(checkpoint.load(), checkpoint.vocabulary, ends=())
    rows = [Prompt(checkpoint.vocabulary.encode(paragraph(seed))[:16]) for seed in range(prompts)]
    generator.complete(rows[:1], Decoding(new_tokens=1))
    return timed(lambda: generator.complete(rows, Decoding(new_tokens=tokens, temperature=1.0)))


def update(tokens: int) -> tuple[float, int, float]:
    """Forward and backward of a DITTO update, and the seconds spent on building its rows."""
    checkpoint, config = Checkpoint(MODEL), DittoConfig.paper(mix=1.0)
    model, stream, loss = checkpoint.load().train(), build_recipe(config)[-1], StreamLoss()
    batch = Collator(0)([{"input_ids": checkpoint.vocabulary.encode(paragraph(n))[:128]} for n in range(tokens // 128)])
    planner, began = Planner(model, checkpoint.tokenizer, 0, Memory()), time.perf_counter()
    rows = rows_of(stream, planner.begin_update([batch], step=0, steps=1))[0]
    building = time.perf_counter() - began
    torch.autograd.backward(loss(model, stream, rows[:1]))
    return *timed(lambda: torch.autograd.backward(loss(model, stream, rows))), building


if __name__ == "__main__":
    updates = [in_fresh_process(update, tokens) for tokens in (256, 2560)]
    cases = {
        "Preparing 2 MB of data": [in_fresh_process(prepare_data, size) for size in (2, 20)],
        "An update of 256 tokens": [result[:2] for result in updates],
        "Writing 8 answers of 200 tokens": [in_fresh_process(write, 8, tokens) for tokens in (200, 2000)],
        "Writing 32 tokens for 32 prompts": [in_fresh_process(write, prompts, 32) for prompts in (32, 320)],
        "Scoring a 1 MB loop": [in_fresh_process(score_loop, size) for size in (1, 10)],
    }
    print_table(
        ["Work", "Seconds", "At 10 times the size", "Growth", "Added MB", "At 10 times the size"],
        [
            [name, f"{small:.1f}", f"{large:.1f}", f"{large / small:.1f}×", f"{little / 1e6:.0f}", f"{much / 1e6:.0f}"]
            for name, ((small, little), (large, much)) in cases.items()
        ],
    )
    print(f"Building rows takes {max(building / seconds for seconds, _, building in updates):.2%} of an update.")

"""Finding and scoring looping texts in batches, beside one text at a time as the authors' notebook does it."""

import argparse
import time
from typing import Any

import torch

from benchmarks.harness import print_table
from ditto import NeuronConfig
from ditto.generation.own_text import start_prompt
from ditto.models.loading import Checkpoint
from ditto.neurons.looping_texts import LoopWatch
from ditto.neurons.sites import NeuronSites
from ditto.neurons.study import NeuronStudy


@torch.no_grad()
def one_at_a_time(checkpoint: Checkpoint, model: Any, candidates: int) -> int:
    start = torch.tensor([start_prompt(model, checkpoint.vocabulary)], device=model.device)
    sites, kept = NeuronSites(model), []
    for _ in range(candidates):
        opening = model.generate(start, do_sample=True, top_k=0, max_new_tokens=10, pad_token_id=0)
        text, watch = model.generate(opening, do_sample=False, max_new_tokens=200, pad_token_id=0), LoopWatch()
        if watch.loops(text[0].tolist()) and 50 <= watch.onset <= text.shape[1] - 50:
            with sites.visiting(lambda layer, activations, _: kept.append(activations)):
                model(text)
    return len(kept) // len(sites.modules)


def batched(checkpoint: Checkpoint, model: Any, candidates: int) -> int:
    config = NeuronConfig(texts=candidates, intervention_texts=0, max_candidates=candidates)
    study = NeuronStudy(model, checkpoint.tokenizer, config)
    if (found := study.search()).looping:
        study.traces(found)
    return len(found.looping)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="distilbert/distilgpt2")
    checkpoint = Checkpoint(parser.parse_args().model)
    model, results = checkpoint.load(), []
    torch.manual_seed(0)
    # Both draw from one distribution, so a candidate is as likely to be usable in either.
    for name, search, candidates in (("One at a time", one_at_a_time, 8), ("ditto", batched, 96)):
        began = time.perf_counter()
        usable = search(checkpoint, model, candidates)
        results.append((name, candidates, usable, (time.perf_counter() - began) / candidates))
    print_table(
        ["Search", "Candidates", "Usable", "Seconds a candidate", "Speed"],
        [
            [name, str(count), str(usable), f"{each:.2f}", f"{results[0][3] / each:.0f}×"]
            for name, count, usable, each in results
        ],
    )


if __name__ == "__main__":
    main()

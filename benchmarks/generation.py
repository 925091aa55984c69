"""Greedy answers to chat prompts: ditto beside transformers, its own release, llama.cpp and the matrix product."""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, ContinuousBatchingConfig, GenerationConfig

from benchmarks.harness import in_fresh_process, print_table
from benchmarks.other_engines import Tokens, llama_cpp, released_ditto
from ditto.data.collator import pad_inputs
from ditto.data.examples import Prompt
from ditto.data.vocabulary import Vocabulary
from ditto.generation.decoding import Decoding
from ditto.generation.local import LocalGenerator
from ditto.generation.loop import generate
from ditto.models import onednn
from ditto.models.structure import end_ids, pad_id

Method = Callable[[LocalGenerator, list[Prompt], Decoding], Tokens]


def ours(generator: LocalGenerator, prompts: list[Prompt], decoding: Decoding) -> Tokens:
    return [completion.tokens for completion in generator.complete(prompts, decoding)]


def general_loop(generator: LocalGenerator, batch: list[Prompt], decoding: Decoding) -> Tokens:
    return generate(
        generator.model,
        batch,
        decoding.new_tokens,
        lambda logits, *_: logits.max(1).indices.tolist(),
        lambda _, tokens: tokens[-1] in generator.ends,
    )


def stock_generate(generator: LocalGenerator, batch: list[Prompt], decoding: Decoding) -> Tokens:
    model: Any = generator.model
    inputs = pad_inputs([prompt.tokens for prompt in batch], pad_id(model), left=True)
    settings = {"do_sample": False, "repetition_penalty": 1.0, "eos_token_id": sorted(generator.ends)}
    output = model.generate(**inputs, **settings, max_new_tokens=decoding.new_tokens)
    return list(output[:, inputs["input_ids"].shape[1] :].tolist())


def generate_batch(generator: LocalGenerator, prompts: list[Prompt], decoding: Decoding) -> Tokens:
    model: Any = generator.model
    settings = GenerationConfig(max_new_tokens=decoding.new_tokens, eos_token_id=sorted(generator.ends))
    size, longest = decoding.generation_batch_size, max(len(prompt.tokens) for prompt in prompts) + decoding.new_tokens
    # Left to itself it takes most of the machine's memory.
    blocks = size * (longest // ContinuousBatchingConfig.page_size + 1)
    batching = ContinuousBatchingConfig(max_requests_per_batch=size, num_blocks=blocks, max_batch_tokens=512)
    outputs = model.generate_batch([prompt.tokens for prompt in prompts], settings, batching)
    return [output.generated_tokens for output in outputs.values()]


def in_batches(method: Method) -> Method:
    def run(generator: LocalGenerator, prompts: list[Prompt], decoding: Decoding) -> Tokens:
        size = decoding.generation_batch_size
        batches = [prompts[start : start + size] for start in range(0, len(prompts), size)]
        return [row for batch in batches for row in method(generator, batch, decoding)]

    return run


def product_speed(size: int = 2048) -> float:
    """FLOP per CPU second of a large matrix product: the best of three, by the faster library."""
    matrix, seconds = torch.randn(size, size), []
    products: list[Any] = [torch.mm, onednn.linear] if onednn.suits_onednn(matrix) else [torch.mm]
    for product in products * 3:
        began = time.process_time()
        product(matrix, matrix)
        seconds.append(time.process_time() - began)
    return 2 * size**3 / min(seconds)


def read_prompts(path: Path, count: int, tokenizer: Any) -> list[Prompt]:
    """Sorted by length, which spares the padded methods some padding."""
    with path.open(encoding="utf-8") as file:
        chats = [[{"role": "user", "content": json.loads(line)["prompt"]}] for line in islice(file, count)]
    rows = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    return [Prompt(row) for row in sorted(rows, key=len)]


METHODS = {
    "ditto": ours,
    "general": in_batches(general_loop),
    "generate": in_batches(stock_generate),
    "generate_batch": generate_batch,
}


def timed_answers(
    options: argparse.Namespace, generator: LocalGenerator, prompts: list[Prompt]
) -> Iterator[tuple[str, Tokens, float]]:
    """Each method's name, answers and CPU seconds."""
    length, size, rows = options.new_tokens, options.batch_size, [prompt.tokens for prompt in prompts]
    for name in options.methods:
        began = time.process_time()
        answers = METHODS[name](generator, prompts, Decoding(new_tokens=length, generation_batch_size=size))
        yield name, answers, time.process_time() - began
    if options.release:
        arguments = options.release, options.model, rows, length, generator.ends, size
        yield "ditto 0.1", *in_fresh_process(released_ditto, *arguments)
    if options.gguf:
        yield "llama.cpp", *llama_cpp(options.gguf, rows, length, size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help='JSON Lines with a "prompt" in each line')
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompts", type=int, default=64)
    parser.add_argument("--new-tokens", type=int, default=512)
    parser.add_argument("--batch-size", type=int, default=Decoding.generation_batch_size)
    parser.add_argument("--lora", type=int, default=0, help="the rank of an unmerged LoRA; 0 is none")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--release", type=Path, help="a checkout of ditto 0.1")
    parser.add_argument("--gguf", type=Path, help="the model in float32, for the llama-server on PATH")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    # Only the weights' products for written tokens count as useful: not prompts, attention, padding or drafts.
    flop_per_token = 2 * model.num_parameters()
    if options.lora:
        from ditto.models.adapters import add_lora

        model = add_lora(model, options.lora).eval()
    generator = LocalGenerator(model, Vocabulary(tokenizer), end_ids(model, tokenizer))
    prompts = read_prompts(options.data, options.prompts, tokenizer)

    peak, results = product_speed(), []
    for name, written, seconds in timed_answers(options, generator, prompts):
        answers = [list(takewhile(lambda token: token not in generator.ends, row)) for row in written]
        results.append((name, answers, seconds))
    _, first_answers, first_seconds = results[0]
    rows = []
    for name, answers, seconds in results:
        speed = sum(map(len, answers)) / seconds
        same = sum(one == other for one, other in zip(answers, first_answers, strict=True))
        ratios = [f"{seconds / first_seconds:.2f}×", f"{speed * flop_per_token / peak:.0%}"]
        rows.append([name, f"{speed:.1f}", *ratios, f"{same} of {len(answers)}"])
    print_table(["Method", "Tokens a CPU second", "Time", "Of the matrix product", "Same answers"], rows)
    print(f"{sum(map(len, first_answers))} tokens written; the matrix product ran at {peak / 1e9:.0f} GFLOP/s")


if __name__ == "__main__":
    main()

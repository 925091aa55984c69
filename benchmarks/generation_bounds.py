"""What bounds generation: the time of its matrix products alone, and of reading its cache once."""

import argparse
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.generation import product_speed, read_prompts
from benchmarks.harness import print_table
from ditto.data.vocabulary import Vocabulary
from ditto.generation.decoding import Decoding
from ditto.generation.local import LocalGenerator
from ditto.models.packed_cache import PackedCache, Segment
from ditto.models.packed_model import packed
from ditto.models.structure import end_ids


def products_alone(model: Any, passes: list[list[Segment]]) -> float:
    """CPU seconds for each linear layer on as many tokens as each pass had, and for the head on one token a row."""
    head = model.get_output_embeddings()
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear) and layer is not head]
    widths = {layer.in_features for layer in layers}
    with packed(model):
        began = time.process_time()
        for segments in passes:
            tokens = sum(len(segment.positions) for segment in segments)
            inputs = {width: torch.ones(1, tokens, width) for width in widths}
            for layer in layers:
                layer(inputs[layer.in_features])
            head(torch.ones(1, len(segments), head.in_features))
        return time.process_time() - began


def reading_the_cache(config: Any, passes: list[list[Segment]]) -> float:
    """CPU seconds for the keys and values that the passes attend to, at the speed of a sum over 1 GB."""
    values, seconds = torch.ones(2**28), []
    for _ in range(3):
        began = time.process_time()
        values.sum()
        seconds.append(time.process_time() - began)
    per_token = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
    tokens = sum(segment.positions.stop for segments in passes for segment in segments)
    return float(tokens * per_token / len(values) * min(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help='JSON Lines with a "prompt" in each line')
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompts", type=int, default=64)
    parser.add_argument("--new-tokens", type=int, default=512)
    parser.add_argument("--batch-size", type=int, default=Decoding.generation_batch_size)
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    generator = LocalGenerator(model, Vocabulary(tokenizer), end_ids(model, tokenizer))
    prompts = read_prompts(options.data, options.prompts, tokenizer)
    decoding = Decoding(new_tokens=options.new_tokens, generation_batch_size=options.batch_size)
    with patch.object(PackedCache, "begin_pass", autospec=True, side_effect=PackedCache.begin_pass) as begin_pass:
        began = time.process_time()
        answers = generator.complete(prompts, decoding)
        whole = time.process_time() - began
    passes = [call.args[1] for call in begin_pass.call_args_list]

    useful = 2 * model.num_parameters() * sum(len(answer.tokens) for answer in answers) / product_speed()
    products = products_alone(model, passes)
    seconds = {
        "The written tokens' products, at the speed of a large one": useful,
        f"The products of the {len(passes)} passes, alone": products,
        "Those, and reading the cache once a pass": products + reading_the_cache(model.config, passes),
        "ditto": whole,
    }
    rows = [[work, f"{taken:.0f}", f"{useful / taken:.0%}"] for work, taken in seconds.items()]
    print_table(["Work", "CPU seconds", "Useful FLOP/s, of the matrix product"], rows)


if __name__ == "__main__":
    main()

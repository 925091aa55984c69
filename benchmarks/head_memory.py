"""Peak memory of the head and the DITTO loss for 150,000 words and 4,096 tokens, beside the full softmax."""

import time

import torch
import transformers

from benchmarks.harness import AddedMemory, in_fresh_process, print_table
from ditto import DittoConfig, ditto_loss
from ditto.data.examples import NO_COPY, Row
from ditto.recipe.build import build_recipe
from ditto.recipe.stream_loss import StreamLoss

WORDS, WIDTH, ROWS, LENGTH, PERIOD = 150_000, 128, 4, 1024, 16


def measure(chunked: bool) -> tuple[int, float, float]:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    config = transformers.LlamaConfig(vocab_size=WORDS, hidden_size=WIDTH, num_hidden_layers=0, num_attention_heads=1)
    model = transformers.LlamaForCausalLM(config).to(device)
    tokens = torch.randint(WORDS, (ROWS, PERIOD)).repeat(1, LENGTH // PERIOD + 1)[:, : LENGTH + 1].to(device)
    added, began = AddedMemory(), time.perf_counter()
    if chunked:
        previous = [at - PERIOD if at > PERIOD else NO_COPY for at in range(LENGTH + 1)]
        rows = [Row(row, 1, previous=previous) for row in tokens.tolist()]
        loss = StreamLoss()(model, build_recipe(DittoConfig.paper())[-1], rows) / (ROWS * (LENGTH - PERIOD))
    else:
        logprobs = model(tokens[:, :-1]).logits.log_softmax(2).gather(2, tokens[:, 1:, None])[..., 0]
        loss = ditto_loss(logprobs, (torch.arange(LENGTH, device=device) - PERIOD).clamp(min=-1).expand(ROWS, -1))
    loss.backward()
    gradients = sum(parameter.nbytes for parameter in model.parameters())
    return added() - gradients, time.perf_counter() - began, loss.item()


if __name__ == "__main__":
    results = {"Full softmax": in_fresh_process(measure, False), "ditto": in_fresh_process(measure, True)}
    full = results["Full softmax"][0]
    print_table(
        ["Head", "Peak GB", "Memory", "Seconds", "Loss"],
        [
            [name, f"{m / 1e9:.2f}", f"{m / full:.3f}×", f"{s:.1f}", f"{loss:.4g}"]
            for name, (m, s, loss) in results.items()
        ],
    )

"""The count of memory, against what torch's allocator reports for a real run."""

import gc
from itertools import accumulate

import pytest
import torch
import transformers

from ditto import DittoConfig
from ditto.cli.main import main
from ditto.models.adapters import add_lora
from ditto.models.memory import count_memory
from tests import tiny

SMALL = {"hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 4, "head_dim": 64, "vocab_size": 2000}
LLAMA_8B = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}


def allocated_peak(work):
    gc.collect()  # or what an earlier run left would be freed inside this one, and lower its peak
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


@pytest.mark.parametrize(("lora", "checkpointing"), [(False, False), (True, False), (True, True)])
def test_the_count_is_within_a_fifth_of_the_measured_peak(tmp_path, lora, checkpointing):
    def build():
        return add_lora(tiny.model(**SMALL), 16) if lora else tiny.model(**SMALL)

    def train():
        settings = {"max_steps": 2, "optim": "adamw_torch", "gradient_checkpointing": checkpointing}
        data = [{"input_ids": list(range(5, 261))}] * 4
        tiny.trainer(tmp_path, DittoConfig(mix=0, learn_data=False), net=build(), data=data, **settings).train()

    count = count_memory(build, 4, 256, checkpointing=checkpointing, in_4bit=False, copies_weights=True)
    assert count.peak == pytest.approx(allocated_peak(train), rel=0.2)


@pytest.mark.parametrize(("in_4bit", "gigabytes"), [(False, 24), (True, 12)])
def test_an_8b_model_with_lora_and_rows_of_4096_tokens_fits(in_4bit, gigabytes):
    def build():
        config = transformers.LlamaConfig(**LLAMA_8B)
        return add_lora(transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16), 16)

    count = count_memory(build, 1, 4096, checkpointing=True, in_4bit=in_4bit, copies_weights=True)
    assert count.weights == pytest.approx(5.9e9 if in_4bit else 16.2e9, rel=0.02)
    assert count.peak < gigabytes * 1e9


@pytest.mark.parametrize(("model", "data"), [("chat", "chats.jsonl"), ("bart", "pairs.jsonl"), ("gpt2", None)])
def test_a_dry_run_tells_what_a_run_would_do_and_writes_nothing(cli, saved, tmp_path, capsys, model, data):
    command = ["train", saved / model, "--dry-run", *(["--data", saved / data] if data else [])]
    plan = cli(*command, "--out", tmp_path / "run", "--max_steps", 7)
    assert not (tmp_path / "run").exists()
    assert (plan["config"]["training"]["max_steps"], plan["config"]["ditto"]["learn_data"]) == (7, bool(data))
    assert plan["bytes"]["weights"] == 4 * len(tiny.weights(tiny.model({"chat": "llama"}.get(model, model))))
    assert min(plan["seconds"].values()) > 0
    assert main(list(map(str, command))) == 0
    assert ("Read " if data else "no data") in capsys.readouterr().out

"""Every shipped config, end to end, on tiny stand-ins with the real data sets' splits and columns."""

import json
import math
import runpy
import sys
from pathlib import Path

import datasets
import pytest
import torch

from ditto.data import corpus
from tests import tiny

ROOT = Path(__file__).parents[1]
TINY = ["--max_steps", 2, "--warmup_steps", 0, "--prompts", 6, "--new-tokens", 12, "--min-new-tokens", 2]
TINY += ["--task-count", 0, "--probe-sentences", 0, "--checks", 0, "--perplexity-rows", 2, "--own-samples", 4]
COLUMNS = {
    "Salesforce/wikitext": lambda n: {"text": f" = Title {n} = \n" if n % 5 == 0 else f" {tiny.prose(n, 30)} \n"},
    "abisee/cnn_dailymail": lambda n: {"article": tiny.prose(n), "highlights": tiny.prose(-n, 2), "id": f"{n:040x}"},
    "databricks/databricks-dolly-15k": lambda n: {
        "instruction": tiny.prose(n, 1),
        "context": "",
        "response": tiny.prose(-n),
        "category": "open_qa",
    },
    "google/IFEval": lambda n: {"key": n, "prompt": tiny.prose(n, 2), "instruction_id_list": ["no_comma"]},
}
WIKITEXT, CNNDM, DOLLY, IFEVAL = COLUMNS
# For each config: the script that reads it, or the train command, with a kind of model and a data set.
USES = {
    "wikitext103_paper": ("wikitext103_ditto", "llama", WIKITEXT),
    "wikitext103_cpu": ("wikitext103_ditto", "llama", WIKITEXT),
    "cnndm_paper": ("cnndm_ditto", "bart", CNNDM),
    "cnndm_cpu": ("cnndm_ditto", "t5", CNNDM),
    "chat_lora_gpu": ("chat_lora_ditto", "chat", DOLLY),
    "chat_lora_cpu": ("chat_lora_ditto", "chat", DOLLY),
    "chat_cure_cpu": (None, "chat", IFEVAL),
    "demo": (None, "chat", IFEVAL),
    "prose_cpu": (None, "llama", WIKITEXT),
    "prose_fresh_cpu": (None, "llama", WIKITEXT),
    "thorough_cpu": (None, "llama", WIKITEXT),
}
SHORTER_MINING = {
    **dict.fromkeys(("chat_cure_cpu", "demo"), ("--answer-tokens", 16)),
    **dict.fromkeys(("chat_lora_gpu", "prose_cpu", "prose_fresh_cpu"), ("--mined-tokens", 8)),
}


def stand_in(name, subset, streaming):
    splits = ("train", "validation", "test") if name in (WIKITEXT, CNNDM) else ("train",)
    rows = {split: [COLUMNS[name](100 * at + n) for n in range(1, 31)] for at, split in enumerate(splits)}
    return datasets.DatasetDict({split: datasets.Dataset.from_list(rows[split]) for split in splits})


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    def run(config, *flags):
        script, kind, data = USES[config]
        net = tiny.model(
            {"chat": "llama"}.get(kind, kind), **({} if kind == "t5" else {"max_position_embeddings": 4096})
        )
        net.save_pretrained(tmp_path / "model")
        tiny.tokenizer(chat=kind == "chat").save_pretrained(tmp_path / "model")
        monkeypatch.setattr(datasets, "load_dataset", stand_in)
        flags = [*TINY, "--no-mauve", "--per_device_train_batch_size", 1, *flags]
        flags += ["--config", ROOT / "configs" / f"{config}.yaml", "--data", data, "--out", tmp_path / "run"]
        if script is None:
            return cli("train", tmp_path / "model", *flags)
        monkeypatch.setattr(
            sys, "argv", list(map(str, [script, "--model", tmp_path / "model", "--mle-steps", 1, *flags]))
        )
        with pytest.raises(SystemExit, match=r"^0$"):
            runpy.run_path(str(ROOT / "recipes" / f"{script}.py"), run_name="__main__")
        return json.loads((tmp_path / "run" / "results.json").read_text())

    return run


@pytest.mark.parametrize(
    "config", sorted({path.stem for path in (ROOT / "configs").glob("*.yaml")} - {"wikitext103_paper", "cnndm_paper"})
)
def test_it_runs(run, config, tmp_path):
    results = run(config, *SHORTER_MINING.get(config, []))
    measured = results["methods"].values() if "methods" in results else [results["before"], results["after"]]
    if USES[config][2] == IFEVAL:  # prompts alone have no perplexity
        assert any(path.read_text() for path in (tmp_path / "run" / "mined" / "model").glob("update*"))
    else:
        assert len({result.get("perplexity") for result in measured} - {None}) > 1


def test_the_summaries_recipe_gets_as_many_test_pairs_as_it_asks_for(run, monkeypatch):
    monkeypatch.setattr(corpus, "_MOST_HELD_OUT", 4)
    assert run("cnndm_paper")["methods"]["DITTO"]["count"] == 6


def test_the_wikitext_recipe_measures_whole_rows_and_words(run, tmp_path):
    base = next(iter(run("wikitext103_paper", "--perplexity-rows", 1, "--mle-steps", 0)["methods"].values()))
    tokenizer, net = tiny.tokenizer(), tiny.model(max_position_embeddings=4096)
    lines = stand_in(WIKITEXT, None, False)["test"]["text"]
    tokens = torch.tensor([[token for row in tokenizer(list(lines))["input_ids"] for token in row][:1024]])
    loss, text = net(tokens, labels=tokens).loss.item(), tokenizer.decode(tokens[0, 1:])
    assert base["perplexity"] == pytest.approx(math.exp(loss), rel=1e-4)
    words = len(text.replace("\n", " <eos> ").split())
    assert base["perplexity_per_word"] == pytest.approx(math.exp(loss * 1023 / words), rel=1e-3)

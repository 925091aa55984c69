"""From a log, a list of prompts, no data at all or a server, through the commands."""

import json

import pytest

from ditto.recipe.terms.cross_entropy import CrossEntropy
from tests import tiny

QUICK = ["--max_steps", 2, "--answer-tokens", 120, "--new-tokens", 12, "--prompts", 2, "--validation-prompts", 2]
QUICK += ["--task-count", 1, "--probe-sentences", 0, "--logging_steps", 1, "--own-samples", 4]
LOGS = ["chat_completion", "content_parts", "conversation_with_id", "messages_response", "outputs_list", "reasoning"]
LOGS += ["request_response", "tool_calls"]


def mined_rows(folder):
    return [json.loads(line) for path in folder.glob("mined/model/*.jsonl") for line in path.read_text().splitlines()]


@pytest.fixture
def prompts(tmp_path):
    (tmp_path / "prompts.jsonl").write_text("\n".join(json.dumps({"prompt": tiny.prose(n, 2)}) for n in range(30)))
    return tmp_path / "prompts.jsonl"


@pytest.mark.parametrize("has_data", [True, False])
def test_a_chat_model_is_cured_from_prompts_alone(cli, saved, prompts, tmp_path, has_data):
    results = cli("train", saved / "chat", *["--data", prompts] * has_data, "--out", tmp_path / "run", *QUICK)
    logged = {key for entry in results["training"]["history"] for key in entry}
    assert (results["human"], results["config"]["ditto"]["learn_data"]) == (None, False)
    assert "anchor_loss" in logged
    assert "mle_loss" not in logged
    mined, tested = mined_rows(tmp_path / "run"), results["after"]["samples"]
    assert all(row["prompt"].endswith("assistant\n") for row in [*mined, *tested])
    assert {row["prompt"] for row in mined}.isdisjoint(row["prompt"] for row in tested)
    assert mined


def test_a_recipe_that_needs_answers_refuses_prompts(mistake, saved, prompts, tmp_path):
    assert "no answers" in mistake(
        "train", saved / "chat", "--data", prompts, "--out", tmp_path / "run", "--preset", "paper"
    )


@pytest.mark.parametrize("log", LOGS)
def test_no_logged_loop_is_learned_and_the_report_has_the_warnings(cli, real_data, tmp_path, log):
    tiny.model(max_position_embeddings=2048).save_pretrained(tmp_path / "chat")
    tiny.tokenizer(chat=True).save_pretrained(tmp_path / "chat")
    data = real_data.parent / "cases" / "logs" / f"{log}.jsonl"
    learned = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            CrossEntropy, "__call__", lambda _, tokens: learned.extend(tokens.target_ids.tolist()) or -tokens.target
        )
        results = cli("train", tmp_path / "chat", "--data", data, "--out", tmp_path / "run", *QUICK, "--checks", 0)
    assert "check that again" not in tiny.tokenizer().decode(learned)
    assert results["warnings"]
    assert (tmp_path / "run" / "report.html").read_text().count("<li>") == len(results["warnings"])


def test_a_served_model_writes_what_the_local_one_does(cli, saved, served, prompts, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-never-stored")
    flags = ["--data", prompts, "--prompts", 30, "--new-tokens", 6, "--task-count", 0]
    command = ["evaluate", served.model, "--endpoint", served.url, *flags, "--out", tmp_path / "out"]
    remote, local = cli(*command), cli("evaluate", saved / "chat", *flags, "--probe-sentences", 0)
    assert sorted(row["text"].strip() for row in remote["samples"]) == sorted(
        row["text"].strip() for row in local["samples"]
    )
    assert {"perplexity", "surprise"} <= set(remote["absent"]) - remote.keys()
    assert "Absent, since they need the weights" in (tmp_path / "out" / "report.html").read_text()
    assert not any("sk-never-stored" in path.read_text() for path in (tmp_path / "out").iterdir())
    monkeypatch.setattr("ditto.generation.server.ServerGenerator._send", None)
    assert cli(*command)["samples"] == remote["samples"]

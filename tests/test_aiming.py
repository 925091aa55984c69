"""An adapter that is aimed at loops before it is trained."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from ditto.jobs import fitting
from ditto.models.adapters import add_lora
from ditto.models.aiming import Target, aim_lora
from tests import tiny


@pytest.mark.parametrize("length", [12, 90], ids=["fewer tokens than inputs", "more"])
def test_a_row_of_the_adapter_is_fishers_discriminant(length):
    net, tokens = add_lora(tiny.model(), 3).eval(), list(range(10, 10 + length))
    layer, seen = net.base_model.model.model.layers[1].mlp.down_proj, []
    with layer.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0][0].detach().numpy())):
        before = net(torch.tensor([tokens])).logits
    held, marked = seen[0][:-2], seen[0][-2:]
    moment = held.T @ held / len(held)
    expected = np.linalg.solve(moment + 0.1 * np.median(moment.diagonal()) * np.eye(32), marked.mean(0))

    aim_lora(net, [Target(tokens, list(range(length - 2)), {"loop": [length - 2, length - 1]})])
    weight = layer.lora_A["default"].weight
    assert torch.cosine_similarity(weight[0], torch.tensor(expected), dim=0) > 0.999
    assert not (weight[1:].any() or weight.requires_grad)
    torch.testing.assert_close(net(torch.tensor([tokens])).logits, before)


@pytest.fixture
def command(tmp_path):
    tiny.stuck_model().save_pretrained(tmp_path / "stuck")
    tiny.tokenizer().save_pretrained(tmp_path / "stuck")
    (tmp_path / "prompts.jsonl").write_text("\n".join(json.dumps({"prompt": tiny.prose(n, 1)}) for n in range(80)))
    flags = ["--lora", "--aim", "--answers-per-round", 8, "--answer-tokens", 100, "--task-share", 0, "--checks", 0]
    flags += ["--new-tokens", 100, "--task-count", 0, "--probe-sentences", 0, "--save_steps", 2]
    return ["train", tmp_path / "stuck", "--data", tmp_path / "prompts.jsonl", *flags]


def test_an_aimed_adapter_cures_a_stuck_model(cli, command, tmp_path):
    results = cli(*command, "--max_steps", 30, "--learning_rate", 0.02, "--out", tmp_path / "run")
    assert results["before"]["loop_rate"] > 0.8
    assert results["after"]["loop_rate"] < 0.3


def test_an_aimed_run_resumes_to_the_same_weights(cli, command, tmp_path, monkeypatch):
    def crash(*_, **__):
        raise RuntimeError("cut off")

    command += ["--max_steps", 6, "--out"]
    cli(*command, tmp_path / "whole")
    with monkeypatch.context() as patch:
        patch.setattr(fitting.SaveOnSigterm, "on_save", crash)
        with pytest.raises(RuntimeError, match="cut off"):
            cli(*command, tmp_path / "cut")
    assert cli(*command, tmp_path / "cut")["training"]["resumed"]
    whole, cut = (load_file(tmp_path / name / "model" / "adapter_model.safetensors") for name in ("whole", "cut"))
    torch.testing.assert_close(cut, whole)
    assert not any(weight[8:].any() for name, weight in whole.items() if "lora_A" in name)


def test_aiming_is_refused_where_it_cannot_work(mistake, saved, tmp_path):
    command = ["train", saved / "gpt2", "--data", saved / "texts.txt", "--aim", "--out", tmp_path]
    assert "--aim needs --lora" in mistake(*command)
    assert "--no-learn-data" in mistake(*command, "--lora")

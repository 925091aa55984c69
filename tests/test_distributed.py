"""Two real processes on loopback against one."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests import tiny
from tests.distributed_worker import runs

ROOT = Path(__file__).parents[1]


def launch(*arguments, accelerate_config=None):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    launcher = ["torch.distributed.run", "--nproc_per_node", 2, "--master_port", port]
    launcher += ["--master_addr", "127.0.0.1", "--local_addr", "127.0.0.1"]
    if accelerate_config:
        launcher = ["accelerate.commands.launch", "--config_file", accelerate_config, "--num_processes", 2]
        launcher += ["--main_process_port", port, "--main_process_ip", "127.0.0.1"]
    command = [sys.executable, "-m", *launcher, "-m", *arguments]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # DeepSpeed looks there for ninja
    environment = {
        **os.environ,
        "GLOO_SOCKET_IFNAME": "lo",
        "PATH": path,
        "CUDA_VISIBLE_DEVICES": "",
        "DS_ACCELERATOR": "cpu",
    }
    run = subprocess.run(
        list(map(str, command)), cwd=ROOT, env=environment, capture_output=True, text=True, timeout=1200
    )
    assert run.returncode == 0, run.stderr[-6000:]
    return run.stdout


def assert_same_model(first, second):
    ours, theirs = (load_file(folder / "model" / "model.safetensors") for folder in (first, second))
    torch.testing.assert_close({name: ours[name] for name in theirs}, theirs, rtol=0, atol=2e-5)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("distributed")
    tiny.looping_model("llama").save_pretrained(folder / "start")
    runs(folder / "alone", "none", processes=1)
    return folder / "alone"


@pytest.mark.parametrize("engine", ["ddp", "zero2", "zero3", "fsdp2"])
def test_two_processes_reach_one_processs_weights_and_results(alone, engine):
    folder = alone.with_name(engine)
    launch("tests.distributed_worker", folder, engine)
    assert_same_model(folder / "lopsided", alone / "lopsided")
    assert_same_model(folder / "cure", alone / "cure")
    assert_same_model(folder / "default", alone / "default")
    if engine != "fsdp2":
        assert_same_model(folder / "resumed", alone / "default")
    ours, theirs = (json.loads((place / "outcome.json").read_text()) for place in (folder, alone))
    assert ours["evaluation"]["samples"] == theirs["evaluation"]["samples"]
    assert ours["evaluation"]["count"] == 5
    assert ours["neurons"]["texts"] == theirs["neurons"]["texts"]
    assert ours["losses"] == pytest.approx(theirs["losses"], abs=1e-4)


@pytest.mark.parametrize("config", sorted((ROOT / "configs" / "accelerate").iterdir()), ids=lambda path: path.stem)
def test_the_train_command_under_each_shipped_config(cli, saved, tmp_path, config):
    command = ["train", saved / "gpt2", "--data", saved / "texts.txt", "--config", saved / "tiny.yaml"]
    command += ["--adam_epsilon", 0.01, "--per_device_train_batch_size"]
    one = cli(*command, 4, "--out", tmp_path / "one")
    two = json.loads(launch("ditto", *command, 2, "--out", tmp_path / "two", "--json", accelerate_config=config))
    assert two["after"]["samples"] == one["after"]["samples"]
    assert_same_model(tmp_path / "two", tmp_path / "one")

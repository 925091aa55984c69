"""Greedy answers by engines that run in a process of their own. Each also returns its CPU seconds, without loading."""

import importlib
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

Tokens = list[list[int]]


def released_ditto(
    checkout: Path, name: str, prompts: Tokens, new_tokens: int, ends: set[int], batch_size: int
) -> tuple[Tokens, float]:
    """ditto 0.1, from a checkout of it. Call this in a fresh process."""
    for module in [module for module in sys.modules if module.partition(".")[0] == "ditto"]:
        del sys.modules[module]
    sys.path.insert(0, str(checkout))
    old = importlib.import_module("ditto.models.decoding")
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    vocabulary = old.Vocabulary(AutoTokenizer.from_pretrained(name))
    decoding = old.Decoding(new_tokens=new_tokens, generation_batch_size=batch_size)
    began = time.process_time()
    answers = old.continue_prompts(model, vocabulary, list(map(old.Prompt, prompts)), decoding, ends)
    return answers, time.process_time() - began


def llama_cpp(gguf: Path, prompts: Tokens, new_tokens: int, batch_size: int) -> tuple[Tokens, float]:
    """The llama-server on PATH, with as many threads as torch has, and with its cache in float32 too."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    context = batch_size * (max(map(len, prompts)) + new_tokens + 1)
    command = f"llama-server --host 127.0.0.1 --port {port} --threads {torch.get_num_threads()} --parallel {batch_size}"
    command += f" --ctx-size {context} --cache-type-k f32 --cache-type-v f32 --poll 0 --log-disable --model"
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False)

    def is_ready() -> bool:
        try:
            return client.get("/health").is_success
        except httpx.ConnectError:
            return False

    def answer(prompt: list[int]) -> list[int]:
        request = {"prompt": prompt, "n_predict": new_tokens, "samplers": ["top_k"], "top_k": 1, "return_tokens": True}
        return list(client.post("/completion", json=request).raise_for_status().json()["tokens"])

    with subprocess.Popen([*command.split(), gguf]) as server, client, ThreadPoolExecutor(batch_size) as pool:
        try:
            while not is_ready():
                if server.poll() is not None:
                    raise RuntimeError(f"llama-server cannot serve {gguf}.")
                time.sleep(0.2)
            began = _cpu_seconds(server.pid)
            return list(pool.map(answer, prompts)), _cpu_seconds(server.pid) - began
        finally:
            server.terminate()


def _cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return float(times.user + times.system)

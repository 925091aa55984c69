"""A real OpenAI-compatible server on loopback, with the tiny chat model."""

import os
import socket
import subprocess
import sys
import time
from typing import NamedTuple

import pytest

_STARTUP_SECONDS = 180


class Served(NamedTuple):
    url: str
    model: str


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="session")
def served(saved, tmp_path_factory):
    """`transformers serve`. The model's name is its folder."""
    model, port, log = str(saved / "chat"), free_port(), tmp_path_factory.mktemp("served") / "log.txt"
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", model, "--device", "cpu"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, env=offline) as server:
        try:
            deadline = time.monotonic() + _STARTUP_SECONDS
            while not _is_listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"The server did not start:\n{log.read_text()}")
                time.sleep(0.2)
            yield Served(f"http://127.0.0.1:{port}/v1", model)
        finally:
            server.terminate()

import json
import os
from pathlib import Path

os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import pytest
from hypothesis import settings

from ditto.cli.main import main
from tests import tiny
from tests.serving import served  # noqa: F401

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def real_data():
    """The folder of real data that docs/contributing.md describes."""
    folder = Path(os.environ.get("DITTO_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("DITTO_REQUIRE_DATA") else pytest.skip)(
            f"No real data in {folder}; set DITTO_DATA."
        )
    return folder


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    tiny.save_all(folder)
    return folder


@pytest.fixture
def cli(capsys):
    """Run a command that must succeed, and return its JSON."""

    def run(*argv):
        capsys.readouterr()
        status = main([*map(str, argv), "--json"])
        output = capsys.readouterr()
        assert status == 0, output.err
        return json.loads(output.out)

    return run


@pytest.fixture
def mistake(capsys):
    """Run a command that must be refused, and return its message."""

    def run(*argv):
        capsys.readouterr()
        status = main(list(map(str, argv)))
        output = capsys.readouterr()
        assert (status, output.out) == (2, "")
        assert "Traceback" not in output.err
        return output.err

    return run

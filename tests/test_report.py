import json
import os
import re
import shutil
import struct
import subprocess
import sys

import yaml
from wandb.proto.wandb_internal_pb2 import Record

from ditto.cli.main import main
from ditto.report.page import write_page
from ditto.report.terminal import visible
from ditto.report.wandb_log import CURVE, dashboard
from ditto.text.loops import find_loop
from tests import tiny

_BLOCK, _HEADER = 32768, 7


def test_generated_text_stays_text_and_the_page_is_self_contained(cli, saved, tmp_path):
    results = cli("evaluate", saved / "gpt2", "--prompts", 1, "--new-tokens", 4, "--probe-sentences", 1)
    text = "<script>alert(1)</script> " * 9
    results |= {"samples": [{"prompt": "<img src=x>", "text": text}], "loops": [vars(find_loop(text))]}
    write_page(results, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert '<mark class="unit">&lt;script&gt;' in page
    assert set(re.findall(r'<[^>]+ (?:src|href)="?(\w+)', page)) == {"data"}
    assert "\x1b" not in visible("\x1b[2J")


def wandb_records(path):
    """An offline run is a LevelDB log: fragments behind a header of checksum, length and kind."""
    data, at, pending = path.read_bytes(), _HEADER, b""
    while at + _HEADER <= len(data):
        if _BLOCK - at % _BLOCK < _HEADER:
            at += _BLOCK - at % _BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pending += data[at + _HEADER : at + _HEADER + length]
        at += _HEADER + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def test_an_offline_wandb_run_holds_the_report_and_feeds_the_dashboard(saved, tmp_path):
    command = [
        sys.executable,
        "-m",
        "ditto",
        "train",
        saved / "gpt2",
        "--data",
        saved / "texts.txt",
        "--out",
        "run",
        "--json",
    ]
    config = yaml.safe_load((saved / "tiny.yaml").read_text()) | {"ditto": {"answer_tokens": 120, "cure_after": 0.0}}
    (tmp_path / "default.yaml").write_text(yaml.safe_dump(config))
    command += ["--config", "default.yaml", "--neurons", "--report_to", "wandb"]
    run = subprocess.run(
        command, cwd=tmp_path, env={**os.environ, "WANDB_DIR": str(tmp_path)}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    (log,) = tmp_path.glob("wandb/offline-run-*/run-*.wandb")
    items = [item for record in wandb_records(log) for item in record.history.item]
    logged = {item.key or item.nested_key[0]: item.value_json for item in items}
    assert float(logged["after/rep_4"]) == json.loads(run.stdout)["after"]["rep_4"]
    assert {"samples/side by side", "probe/TP mean probability", CURVE} <= logged.keys()
    assert list(log.parent.glob("files/media/images/**/*.png"))
    plotted = {
        key
        for section in dashboard("team", "project").sections
        for panel in section.panels
        for key in getattr(panel, "y", [])
    }
    assert {
        key
        for key in plotted - logged.keys()
        if not re.search("rouge|mauve|never_ends|repeated|per_word|rise|tasks_kept|anchor|choice_loss|turn", key)
    } == set()


def test_each_stage_is_a_wandb_run_of_one_group_with_our_settings(saved, tmp_path):
    command = [sys.executable, "-m", "ditto", "compare", saved / "gpt2", "--data", saved / "texts.txt", "--out", "two"]
    command += ["--config", saved / "tiny.yaml", "--methods", "mle", "paper", "--report_to", "wandb"]
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "WANDB_DIR": str(tmp_path)}, check=True)
    logs = tmp_path.glob("wandb/offline-run-*/run-*.wandb")
    runs = [next(record.run for record in wandb_records(log) if record.HasField("run")) for log in logs]
    assert {run.run_group for run in runs} == {"two"}
    recipes = {
        run.display_name: json.loads(item.value_json)
        for run in runs
        for item in run.config.update
        if item.key == "ditto"
    }
    assert {name: recipe["mix"] for name, recipe in recipes.items()} == {
        "two/mle": 0,
        "two/paper": 0.5,
        "two/report": 1,
    }


def test_names_reach_the_terminal_and_the_model_card_as_text(saved, tmp_path, capsys):
    column, model = "te\x1b[8mxt", tmp_path / "[link](x) *bold*"
    shutil.copytree(saved / "gpt2", model)
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({column: tiny.prose(seed)}) for seed in range(40)))
    command = ["train", model, "--data", tmp_path / "a.jsonl", "--column", column, "--config", saved / "tiny.yaml"]
    assert main([*map(str, command), "--checks", "0", "--out", str(tmp_path / "run")]) == 0
    shown = "".join(capsys.readouterr())
    assert "[8mxt" in shown
    assert "\x1b[8m" not in shown
    assert r"# \[link\](x) \*bold\*," in (tmp_path / "run" / "model" / "README.md").read_text()

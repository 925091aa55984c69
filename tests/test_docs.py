"""The manual's examples run, with tiny models standing under the real names."""

import re
import runpy
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import pytest

from ditto.cli.main import Parser, main
from ditto.jobs.defaults import resolve
from ditto.jobs.given import Given
from ditto.models.loading import Checkpoint

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def commands(language):
    lines = (line for block in blocks(language) for line in block.replace("\\\n", "").splitlines())
    return [line for line in lines if line.startswith("ditto ")]


@pytest.fixture
def workplace(saved, tmp_path, monkeypatch):
    shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
    shutil.copytree(saved / "gpt2", tmp_path / "distilbert" / "distilgpt2")
    shutil.copytree(saved / "chat", tmp_path / "HuggingFaceTB" / "SmolLM2-135M-Instruct")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("code", blocks("python"), ids=lambda code: code.splitlines()[-1][:40])
def test_python_examples(workplace, code, capsys):
    # The tiny tokenizer has another end token.
    exec(code.replace("<|endoftext|>", "</s>"), {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("line", commands("bash"))
def test_command_examples(workplace, line, capsys):
    argv = shlex.split(line, comments=True)[1:]
    small = {"train": "--config tiny.yaml", "compare": "--config tiny.yaml", "evaluate": "--prompts 2"}
    small["neurons"] = "--margin 6 --window 4 --greedy-tokens 30 --batch-size 32 --counts 2"
    assert main([*argv, *small.get(argv[0], "").split()]) == 0
    assert "─" in capsys.readouterr().out


@pytest.mark.parametrize("line", commands("console"))
def test_the_flags_of_long_commands_exist(line):
    name, *argv = shlex.split(line, comments=True)[1:]
    command, parser = import_module(f"ditto.cli.{name}"), Parser(name, None)
    command.add_arguments(parser)
    parsed = command.parse(parser, argv) if hasattr(command, "parse") else parser.parse_args(argv)
    assert argv[0] in str(vars(parsed).values())


@pytest.mark.parametrize("text", blocks("yaml"), ids=lambda _: "config")
def test_config_examples(saved, tmp_path, text):
    (tmp_path / "config.yaml").write_text(text)
    model = Checkpoint(str(saved / "gpt2"))
    assert resolve(Given.read(tmp_path / "config.yaml"), model, True) != resolve(Given.read(None), model, True)


def test_the_settings_tables_are_up_to_date():
    script = runpy.run_path(str(ROOT / "docs" / "settings_tables.py"))
    assert script["PAGE"].read_text() == script["page"](), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []

"""The commands and recipes, end to end on tiny models."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from ditto import DittoConfig, RepetitionCallback
from ditto.cli.main import main
from ditto.cli.short_help import SHORT_HELP
from ditto.evaluation.copy_texts import STORY
from ditto.jobs import experiment
from ditto.jobs.compare import USUAL_METHODS
from ditto.jobs.defaults import default_learning_rate, resolve, resolve_recipe
from ditto.jobs.folder import claimed
from ditto.jobs.given import Given
from ditto.models.loading import Checkpoint
from ditto.recipe.build import build_recipe
from ditto.recipe.terms.cross_entropy import CrossEntropy
from tests import tiny
from tests.released import interface

ROOT = Path(__file__).parents[1]
SMALL = ["--prompts", 3, "--prefix-tokens", 6, "--new-tokens", 8, "--probe-sentences", 1, "--task-count", 2]
DYING_IN_THE_SECOND_SAVE = """
import signal, sys
from transformers import Trainer
from ditto.cli.main import main

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
save = Trainer._save_rng_state

def die(trainer, folder):
    if trainer.state.global_step == 4:
        signal.raise_signal(signal.Signals[sys.argv[1]])
    save(trainer, folder)

Trainer._save_rng_state = die
sys.exit(main(sys.argv[2:]))
"""


@pytest.fixture
def train(saved, tmp_path):
    def command(*extra, model="gpt2", data="texts.txt", out="run", name="train"):
        source = ["--data", saved / data] if data else []
        return [name, saved / model, *source, "--out", tmp_path / out, "--config", saved / "tiny.yaml", *extra]

    return command


def saved_weights(folder):
    return tiny.weights(AutoModelForCausalLM.from_pretrained(folder / "model"))


@pytest.mark.parametrize("data", ["texts.txt", None])
def test_train_leaves_a_plain_model_and_its_report(cli, train, tmp_path, data, capsys):
    command, folder = train("--neurons", "--learning_rate", "1e-2", data=data), tmp_path / "run"
    results = cli(*command)
    assert results == json.loads((folder / "results.json").read_text())
    assert (results["version"], results["seed"], results["config"]["training"]["learning_rate"]) == (1, 42, 0.01)
    assert (results["human"] is None, results["config"]["ditto"]["learn_data"]) == (data is None, data is not None)
    assert results["before"]["perplexity"] != results["after"]["perplexity"]
    assert not torch.equal(saved_weights(folder), tiny.weights(tiny.looping_model()))
    assert AutoModelForCausalLM.from_pretrained(folder / "model").config.use_cache
    assert AutoTokenizer.from_pretrained(folder / "model").eos_token == "</s>"
    assert "| Loop rate |" in (folder / "model" / "README.md").read_text()
    assert "<h2>Neurons</h2>" in (folder / "report.html").read_text()
    assert Given.read(folder / "config.yaml").sections["training"]["max_steps"] == 4
    assert main(list(map(str, command))) == 0
    assert results["verdict"]["text"] in capsys.readouterr().out


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_a_run_killed_while_saving_goes_on_to_the_same_result(cli, train, tmp_path, name, status):
    expected = cli(*train(out="whole"))
    killed = subprocess.run([sys.executable, "-c", DYING_IN_THE_SECOND_SAVE, name, *map(str, train())], check=False)
    assert killed.returncode == status
    resumed = cli(*train())
    assert resumed["training"]["resumed"]
    assert resumed["after"] == expected["after"]
    assert torch.equal(saved_weights(tmp_path / "run"), saved_weights(tmp_path / "whole"))


def test_a_failing_last_evaluation_does_not_cost_the_training(cli, train, tmp_path, monkeypatch):
    measure = experiment.measure

    def fill_the_disk(checkpoint, evaluator, original, baseline):
        if checkpoint is not original:
            raise OSError(28, "No space left on device")
        return measure(checkpoint, evaluator, original, baseline)

    with monkeypatch.context() as patch:
        patch.setattr(experiment, "measure", fill_the_disk)
        assert main(list(map(str, train()))) == 1
    monkeypatch.setattr(experiment, "fit", None)
    assert cli(*train())["training"]["updates"] == 4


def test_the_best_harmless_checkpoint_is_kept_or_the_verdict_says_that_none_is(cli, train):
    results = cli(*train("--learning_rate", 3, "--no-freeze-embeddings"))
    scores = {e["step"]: e["eval_ditto_score"] for e in results["training"]["history"] if "eval_ditto_score" in e}
    assert results["training"]["kept_update"] == min(scores, key=scores.get)
    assert "No checkpoint passed the harm checks" in results["verdict"]["text"]


def test_the_saved_weights_are_the_best_checkpoints(cli, train, tmp_path, monkeypatch):
    weights_at = {}

    def score_the_second_update_best(callback, args, state, context):
        weights_at[state.global_step] = tiny.weights(context["model"])
        return {"ditto_score": abs(state.global_step - 2), "harms": 0}

    monkeypatch.setattr(RepetitionCallback, "_measure", score_the_second_update_best)
    results = cli(*train("--checks", 4, "--learning_rate", 0.01))
    assert (results["training"]["kept_update"], results["training"]["updates"]) == (2, 4)
    assert [torch.equal(saved_weights(tmp_path / "run"), weights_at[step]) for step in (1, 2, 3, 4)] == [0, 1, 0, 0]


def test_the_defaults_fit_a_short_model_and_any_saving_interval(cli, saved, tmp_path):
    tiny.model(max_position_embeddings=48).save_pretrained(tmp_path / "short")
    tiny.tokenizer().save_pretrained(tmp_path / "short")
    flags = ["--max_steps", 5, "--save_steps", 2, "--prompts", 2, "--validation-prompts", 2]
    results = cli("train", tmp_path / "short", "--data", saved / "texts.txt", "--out", tmp_path / "run", *flags)
    assert [entry["step"] for entry in results["training"]["history"] if "eval_harms" in entry] == [3, 5]
    assert results["config"]["evaluation"]["new_tokens"] == 32


def test_a_folder_is_never_overwritten(cli, mistake, train, tmp_path):
    cli(*train("--checks", 0))
    before = (tmp_path / "run" / "results.json").read_bytes()
    assert "decay was 0.5 and is 0.9" in mistake(*train("--checks", 0, "--decay", 0.9))
    assert (tmp_path / "run" / "results.json").read_bytes() == before
    assert "holds no run" in mistake(*train(out="run/model"))
    with (
        claimed(tmp_path / "busy", {"job": {}}),
        pytest.raises(ValueError, match="Another run"),
        claimed(tmp_path / "busy", {"job": {}}),
    ):
        pass


@pytest.mark.parametrize(
    ("extra", "where", "message"),
    [
        ([], {"model": "gtp2"}, "Check the spelling"),
        ([], {"model": "bert"}, "encoder-only"),
        ([], {"model": "bart", "data": None}, "Give --data"),
        ([], {"model": "bart"}, "needs pairs"),
        ([], {"data": "absent.txt"}, "No such file"),
        (["--decay", 1.5], {}, "decay must be from 0 to 1"),
        (["--max-length", 999], {}, "has 256 positions"),
        (["--new-tokens", 999], {}, "has 256 positions"),
        (["--learning_rat", 1], {}, "Did you mean '--learning_rate'"),
        (["--learning_rate", "fast"], {}, "invalid float"),
        (["--learning_rate", -1], {}, "above 0"),
        (["--merge"], {}, "needs --lora"),
    ],
)
def test_mistakes_are_caught_before_anything_is_written(mistake, train, tmp_path, extra, where, message):
    assert message in mistake(*train(*extra, **where))
    assert not (tmp_path / "run").exists()


def test_mistakes_of_the_surroundings(mistake, train, saved, tmp_path, monkeypatch):
    (tmp_path / "few.txt").write_text("One line.")
    assert "too little data" in mistake(*train(data=tmp_path / "few.txt"))
    turns = [{"role": role, "content": "Hello."} for role in ("user", "assistant") * 2]
    (tmp_path / "turns.jsonl").write_text(json.dumps({"messages": turns}))
    assert "no chat template" in mistake(*train(data=tmp_path / "turns.jsonl"))
    assert "Cannot write" in mistake(*train(out="few.txt/run"))
    tiny.tokenizer().save_pretrained(tmp_path / "pickled")
    tiny.model().config.save_pretrained(tmp_path / "pickled")
    torch.save(tiny.model().state_dict(), tmp_path / "pickled" / "pytorch_model.bin")
    assert "--allow-pickle" in mistake(*train(model=tmp_path / "pickled"))
    (tmp_path / "pickled" / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    assert "--trust-remote-code" in mistake(*train(model=tmp_path / "pickled"))
    monkeypatch.setattr("ditto.errors.find_spec", lambda _: None)
    assert 'pip install ".[peft]"' in mistake(*train("--lora"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("training:\n  learning_rat: 1", "Did you mean 'learning_rate'"),
        ("dito:\n  decay: 1", "Did you mean 'ditto'"),
        ("ditto:\n  decay: 1\n  decay: 0", "given twice"),
        ("ditto: [", "not valid YAML"),
        ("ditto:\n  preset: papr", "Did you mean 'paper'"),
        ("training:\n  max_steps: many", "must be a number"),
        ("version: 2", "Upgrade ditto"),
    ],
)
def test_config_mistakes(mistake, train, tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    assert message in mistake(*train("--config", tmp_path / "bad.yaml"))


def test_yaml_reads_numbers_and_words_as_people_mean_them(tmp_path):
    (tmp_path / "a.yaml").write_text("training:\n  learning_rate: 1e-4\n  save_strategy: no\n  bf16: false")
    assert Given.read(tmp_path / "a.yaml").sections["training"] == {
        "learning_rate": 1e-4,
        "save_strategy": "no",
        "bf16": False,
    }


@pytest.mark.parametrize(
    ("width", "size", "lora", "rate"),
    [(32, 0.5, False, 1.5e-4), (32, 0.025, False, 3e-5), (1536, 0.025, False, 1.5e-5), (32, 0.025, True, 1e-3)],
)
def test_small_weights_and_wide_layers_get_a_lower_learning_rate(tmp_path, width, size, lora, rate):
    model = tiny.model(hidden_size=width)
    for weight in model.parameters():
        torch.nn.init.constant_(weight, -size)
    model.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    assert default_learning_rate(Checkpoint(str(tmp_path)), lora) == rate


def test_with_no_data_the_recipe_changes_but_not_what_the_user_set():
    chosen = {"relapse": DittoConfig().relapse}
    config = resolve_recipe(Given.read(None, {"ditto": chosen}), has_data=False)
    assert (config.learn_data, config.relapse) == (False, chosen["relapse"])
    assert config.aversion < DittoConfig().aversion
    assert resolve_recipe(Given.read(None, {"ditto": {"preset": "paper"}}), has_data=False) == DittoConfig.paper()


def test_with_no_data_mix_zero_is_still_mle():
    (stream,) = build_recipe(resolve_recipe(Given.read(None, {"ditto": {"mix": 0}}), has_data=False))
    assert stream.terms == [CrossEntropy(1.0)]


def test_a_resumed_run_does_not_tokenise_again(cli, train, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(experiment, "fit", None)
        with pytest.raises(TypeError):
            cli(*train("--checks", 0, "--max-prompted-length", 32, data="chats.jsonl"))
    monkeypatch.setattr(experiment, "build_corpus", None)
    assert (
        "--max-prompted-length"
        in cli(*train("--checks", 0, "--max-prompted-length", 32, data="chats.jsonl"))["warnings"][0]
    )
    assert not (tmp_path / "run" / "tokenised").exists()


@pytest.mark.parametrize("merge", [False, True])
def test_a_chat_model_with_lora(cli, train, tmp_path, merge):
    results = cli(*train("--lora", *["--merge"] * merge, model="chat", data="chats.jsonl"))
    assert results["before"]["samples"][0]["prompt"].endswith("assistant\n")
    assert results["before"]["never_ends"] > 0
    assert results["before"]["perplexity"] != results["after"]["perplexity"]
    assert (tmp_path / "run" / ("adapter" if merge else "model") / "adapter_config.json").exists()
    assert (tmp_path / "run" / "model" / "model.safetensors").exists() == merge


def test_compare_fills_one_table_and_resumes(cli, train, monkeypatch):
    command = train("--max_steps", 2, name="compare")
    methods = cli(*command)["methods"]
    assert list(methods) == [*USUAL_METHODS, "human"]
    assert methods["no_repeat_ngram"]["rep_3"] == 0 < methods["untrained"]["rep_3"]
    assert len({methods[name]["perplexity"] for name in USUAL_METHODS}) == 9
    monkeypatch.setattr(experiment, "fit", None)
    assert cli(*command)["methods"] == methods


@pytest.mark.parametrize("decoding", ["greedy", "beam", "top-k", "top-p"])
def test_evaluate(cli, saved, decoding):
    result = cli("evaluate", saved / "gpt2", "--data", saved / "texts.txt", "--decoding", decoding, *SMALL)
    assert (result["count"], len(result["samples"])) == (3, 3)
    assert (result["rep_2"] > 0.5) == (decoding in ("greedy", "beam"))


def test_evaluate_with_a_judge_and_mauve(cli, saved):
    plain = cli("evaluate", saved / "gpt2", *SMALL)
    judged = cli(
        "evaluate", saved / "gpt2", *SMALL, "--judge", saved / "chat", "--mauve", "--mauve-featuriser", saved / "bert"
    )
    assert judged["surprise"] != plain["surprise"]
    assert 0 <= judged["mauve"] <= 1


def test_probe(cli, saved):
    result = cli("probe", saved / "gpt2", "--data", saved / "texts.txt", "--books", saved / "texts.txt", "--copies", 3)
    assert {name: len(curves["wr"]) for name, curves in result["probe"].items()} == {
        "random": 3,
        "book": 3,
        "in_domain": 3,
    }


def test_neurons_reuses_its_texts(cli, saved, tmp_path, monkeypatch):
    command = ["neurons", saved / "gpt2", "--out", tmp_path, "--texts", 2, "--intervention-texts", 1, "--margin", 6]
    command += ["--greedy-tokens", 30, "--batch-size", 8, "--counts", 2]
    first = cli(*command, "--window", 4)
    monkeypatch.setattr("ditto.neurons.study.find_texts", None)
    assert first["neurons"][0].keys() == {"layer", "index", "delta"}
    assert cli(*command, "--window", 4)["neurons"] == first["neurons"] != cli(*command, "--window", 2)["neurons"]


@pytest.mark.parametrize(
    ("recipe", "model", "data", "expected"),
    [
        ("wikitext103", "gpt2", "texts.txt", "DITTO, top-p"),
        ("cnndm", "bart", "pairs.jsonl", "DITTO, trigram blocking"),
        ("chat_lora", "chat", "chats.jsonl", "Never ends"),
    ],
)
def test_recipes(train, monkeypatch, capsys, recipe, model, data, expected):
    script = str(ROOT / "recipes" / f"{recipe}_ditto.py")
    command = train("--mle-steps", 1, "--max_steps", 2, "--decodings", "top-p", model=model, data=data, name="--model")
    monkeypatch.setattr(sys, "argv", [script, *map(str, command)])
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_path(script, run_name="__main__")
    assert expected in capsys.readouterr().out


def test_a_recipe_refuses_an_adapter_that_would_fit_no_saved_model(train, monkeypatch, capsys):
    script = str(ROOT / "recipes" / "wikitext103_ditto.py")
    monkeypatch.setattr(sys, "argv", [script, *map(str, train("--mle-steps", 1, "--lora", name="--model"))])
    with pytest.raises(SystemExit, match=r"^2$"):
        runpy.run_path(script, run_name="__main__")
    assert "Add --merge" in capsys.readouterr().err


def test_the_script_to_copy(saved, tmp_path, monkeypatch, capsys):
    turns = [[("user", tiny.prose(n, 1)), ("assistant", tiny.prose(-n, 3))] for n in range(12)]
    chats = [{"messages": [{"role": role, "content": text} for role, text in chat]} for chat in turns]
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, chats)))
    argv = [ROOT / "recipes" / "chat_sft_script.py", saved / "chat", tmp_path / "chats.jsonl", tmp_path / "out"]
    monkeypatch.setattr(sys, "argv", [*map(str, argv), "--max-steps", "2"])
    runpy.run_path(sys.argv[0], run_name="__main__")
    assert "of the answers loop" in capsys.readouterr().out
    assert (tmp_path / "out" / "adapter_model.safetensors").exists()


@pytest.mark.parametrize("command", SHORT_HELP)
def test_the_short_help_names_real_flags_and_loads_no_torch(command):
    program = "import sys; sys.modules['torch'] = None; from ditto.cli.main import main; main(sys.argv[1:])"
    shown = subprocess.run(
        [sys.executable, "-c", program, command, "--help"], capture_output=True, text=True, check=True
    )
    named = set(re.findall(r"--[a-z_-]+", shown.stdout))
    assert len(named) > 8
    assert named - {"--max_steps", "--learning_rate"} <= set(interface.flags(command, "--help-all"))


def test_evaluate_against_the_original_gives_a_verdict(cli, saved, tmp_path):
    tiny.model("gpt2", initializer_range=0.5).save_pretrained(tmp_path / "original")
    tiny.tokenizer().save_pretrained(tmp_path / "original")
    flags = [
        "--data",
        saved / "texts.txt",
        "--prompts",
        8,
        "--new-tokens",
        60,
        "--task-count",
        0,
        "--out",
        tmp_path / "out",
    ]
    result = cli("evaluate", saved / "gpt2", "--against", tmp_path / "original", *flags)
    assert result["before"]["loop_rate"] < result["loop_rate"] == 1
    assert "content" in result["verdict"]["harms"]
    assert "Prompts that still loop" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    ("model", "positions", "tokens"), [("chat", 4096, 1024), ("gpt2", 1024, 512), ("gpt2", 256, 206)]
)
def test_texts_are_as_long_as_loops_need(tmp_path, model, positions, tokens):
    tiny.model(max_position_embeddings=positions).config.save_pretrained(tmp_path)
    tiny.tokenizer(chat=model == "chat").save_pretrained(tmp_path)
    assert resolve(Given.read(None), Checkpoint(str(tmp_path)), has_data=True).evaluation.new_tokens == tokens


@pytest.mark.parametrize(
    ("model", "data", "flags", "is_prose"),
    [
        ("gpt2", None, [], True),
        ("gpt2", "story.txt", [], True),
        ("gpt2", "records.txt", [], False),
        ("gpt2", "prompts.jsonl", [], False),
        ("chat", None, [], False),
        ("gpt2", None, ["--lora"], False),
        ("gpt2", None, ["--mining", "long"], False),
        ("gpt2", None, ["--exit-weight", 1], False),
        ("gpt2", None, ["--relapse", 1], False),
        ("gpt2", "story.txt", ["--mix", 0], False),
    ],
)
def test_a_base_model_on_prose_gets_that_preset_unless_the_user_chose(
    cli, saved, tmp_path, model, data, flags, is_prose
):
    (tmp_path / "story.txt").write_text("\n".join(STORY * 10))
    (tmp_path / "records.txt").write_text("\n".join(f"name: box {n}, paid: true, sent: true" for n in range(200)))
    (tmp_path / "prompts.jsonl").write_text("\n".join(json.dumps({"prompt": tiny.prose(n, 1)}) for n in range(40)))
    source = ["--data", tmp_path / data] if data else []
    plan = cli("train", saved / model, "--dry-run", *source, *flags)
    prose = DittoConfig.preset("prose")
    assert (DittoConfig(**plan["config"]["ditto"]) == (prose if data else prose.without_data())) == is_prose


def test_a_run_with_the_preset_that_was_chosen_for_it_is_repeated_by_its_config(cli, saved, tmp_path):
    flags = [*SMALL, "--max_steps", 2, "--checks", 0, "--own-samples", 4, "--validation-prompts", 2]
    first = cli("train", saved / "gpt2", *flags, "--out", tmp_path / "first")
    assert any("relapse_loss" in entry for entry in first["training"]["history"])
    assert cli("train", saved / "gpt2", *flags, "--out", tmp_path / "first") == first
    cli("train", saved / "gpt2", "--config", tmp_path / "first" / "config.yaml", "--out", tmp_path / "second")
    assert torch.equal(saved_weights(tmp_path / "first"), saved_weights(tmp_path / "second"))

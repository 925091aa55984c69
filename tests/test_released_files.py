"""What the release stored opens today, and trains on to the weights that the release reached."""

import shutil
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

from ditto import DittoConfig, DittoError, storage
from ditto.recipe.released import as_released
from tests.released import scenarios
from tests.released.scenarios import MENDED, NEURONS, RECIPES, TRAIN, read_json


@pytest.fixture(autouse=True)
def in_a_copy_of_the_stored_files(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "released" / "v0.1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def assert_same_weights(folder, expected):
    ours, theirs, start = (load_file(Path(place) / "model.safetensors") for place in (folder, expected, "gpt2"))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5)
    assert max((ours[name] - start[name]).abs().max() for name in start) > 1e-3


def assert_holds(today, stored):
    """Everything that was stored is there unchanged. Keys may have been added."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(today[key], value)
    else:
        assert today == stored


@pytest.mark.parametrize("name", RECIPES)
def test_each_preset_has_the_released_losses_at_every_step(name):
    model, preset, changes = RECIPES[name]
    config = DittoConfig.preset(preset, **changes)
    trainer = scenarios.trainer(model, ditto_config=as_released(config) if name in MENDED else config)
    trainer.train()
    for ours, released in zip(scenarios.logged_steps(trainer), read_json("losses.json")[name], strict=True):
        if changes.get("anchor") == 0:
            # The release logged this though it had no weight.
            del released["anchor_loss"]
        assert {key: ours[key] for key in released} == pytest.approx(released, rel=1e-4, abs=1e-5)


def test_a_finished_run_opens_whole_and_is_not_trained_again(cli):
    stored, weights = read_json("finished/results.json"), Path("finished/model/model.safetensors").read_bytes()
    results = cli(*TRAIN, "finished")
    for part in ("before", "after", "training", "config"):
        assert_holds(results[part], stored[part])
    assert results["verdict"]["harms"] == stored["verdict"]["harms"]
    assert Path("finished/model/model.safetensors").read_bytes() == weights
    assert "Perplexity" in Path("finished/report.html").read_text()


def test_an_interrupted_run_resumes_to_the_released_weights(cli):
    results = cli(*TRAIN, "interrupted")
    assert results["training"]["resumed"]
    assert_same_weights("interrupted/model", "finished/model")
    assert results["after"]["samples"] == read_json("finished/results.json")["after"]["samples"]
    assert cli(*TRAIN, "interrupted")["after"] == results["after"]


def test_a_resolved_config_keeps_its_meaning_and_every_key(cli):
    results = cli("train", "gpt2", "--data", "texts.txt", "--config", "finished/config.yaml", "--out", "again")
    assert_same_weights("again/model", "finished/model")
    assert_holds(results["config"] | {"version": 1}, yaml.safe_load(Path("finished/config.yaml").read_text()))


def test_a_trainers_checkpoint_resumes_with_the_recipe_that_it_began_with():
    trainer = scenarios.trainer(out="trainer")
    trainer.train(resume_from_checkpoint="trainer/checkpoint-3")
    trainer.model.save_pretrained("resumed")
    assert_same_weights("resumed", "trainer/final")


def test_the_neurons_texts_are_read_and_not_searched_for_again(cli):
    stored, texts = read_json("neurons/results.json"), read_json("neurons/texts.json")
    # No search would end on this count.
    storage.save(Path("neurons/texts.json"), {**texts, "candidates": 12345})
    results = cli(*NEURONS)
    assert results["candidates"] == 12345
    assert results["neurons"] == [pytest.approx(neuron, abs=1e-5) for neuron in stored["neurons"]]


def test_a_file_from_a_later_release_is_refused_and_left_alone():
    Path("later.json").write_text('{"version": 2}')
    with pytest.raises(DittoError, match="Upgrade ditto"):
        storage.cached(Path("later.json"), dict)
    assert Path("later.json").read_text() == '{"version": 2}'

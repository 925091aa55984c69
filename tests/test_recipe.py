"""What each config puts into the list of streams."""

from dataclasses import fields, replace

import pytest
import torch

from ditto import DittoConfig
from ditto.recipe.build import build_recipe
from ditto.recipe.config import LONG_SETTINGS
from ditto.recipe.presets import PRESETS
from ditto.recipe.stream import log_keys
from tests import tiny


@pytest.mark.parametrize("name", sorted(PRESETS.keys() - {"ftpo"}))
def test_a_preset_takes_no_setting_from_the_default(name):
    assert PRESETS[name].keys() == {spec.name for spec in fields(DittoConfig)} - {*LONG_SETTINGS}
    assert not DittoConfig.preset(name).mines_long_answers


@pytest.mark.parametrize(
    ("name", "needed"), [("v0.1", True), ("prose", True), ("paper", False), ("ul_token_seq", False)]
)
def test_the_log_keys_and_the_reference_model_follow_from_the_list(tmp_path, name, needed):
    config = DittoConfig.preset(name, mined_tokens=12, mined_prefix=(4,))
    trainer = tiny.trainer(tmp_path, config)
    trainer.train()
    logged = {key for entry in trainer.state.log_history if "loss" in entry for key in entry}
    assert logged - {"loss", "grad_norm", "learning_rate", "epoch", "step", "skipped_rows"} == {
        *log_keys(build_recipe(config))
    }
    assert (trainer.ditto_reference is not None, config.needs_original) == (needed, needed)


def test_the_losses_honour_the_tokenizers_end_token_too(tmp_path, monkeypatch):
    # Some versions of the trainer copy the tokenizer's token into the model's config, which would hide the fault.
    monkeypatch.setattr("transformers.trainer.align_special_tokens", lambda *_: None)

    def trained_with(ends):
        net = tiny.model(eos_token_id=ends, initializer_range=0.5)
        return tiny.trained(tiny.trainer(tmp_path, DittoConfig.preset("v0.1", **tiny.RECIPE), net=net))

    assert torch.equal(trained_with(7), trained_with([7, tiny.tokenizer().eos_token_id]))


def test_copy_rows_stay_when_no_update_learns_the_data(tmp_path):
    trainer = tiny.trainer(tmp_path, DittoConfig.preset("v0.1", **tiny.RECIPE, combine=False))
    trainer.train()
    assert tiny.logged(trainer, "copy_loss")
    assert not tiny.logged(trainer, "mle_loss")


def test_leaving_out_the_mined_rows_changes_nothing_else():
    whole, ablated = (build_recipe(DittoConfig.preset("v0.1", mined_share=share)) for share in (1, 0))
    assert ablated == [*whole[:-1], replace(whole[-1], sources=whole[-1].sources[:1])]

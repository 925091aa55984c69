"""The ways in which people load and place real models: each works, or is refused with its fix."""

import logging
from types import SimpleNamespace

import pytest
import torch
import transformers
from accelerate import DistributedType
from accelerate.hooks import ModelHook, add_hook_to_module
from safetensors.torch import load_file

from ditto import DittoConfig, DittoError
from ditto.data.examples import Row
from ditto.models.adapters import add_lora
from ditto.models.loading import Checkpoint, LoadOptions
from ditto.training import engines
from tests import tiny
from tests.tiny import logged, trained

CURE = DittoConfig(learn_data=False, answer_tokens=100, answers_per_round=4, task_share=0)


def test_the_heads_device_hook_still_runs(tmp_path):
    class Doubling(ModelHook):
        def pre_forward(self, module, hidden):
            return (2 * hidden,), {}

    hooked, scaled = tiny.model(), tiny.model()
    add_hook_to_module(hooked.lm_head, Doubling())
    scaled.lm_head.weight.data.mul_(2)
    trainers = [tiny.trainer(tmp_path, DittoConfig.preset("mle"), net=net, max_steps=1) for net in (hooked, scaled)]
    assert trainers[0].train().training_loss == pytest.approx(trainers[1].train().training_loss, abs=1e-5)


def test_a_model_on_several_devices_is_refused(tmp_path):
    net = tiny.model()
    net.hf_device_map = {"model": "cpu", "lm_head": "disk"}
    with pytest.raises(DittoError, match="Load it on one"):
        engines.check_placement(net, None)


def test_several_gpus_with_no_launcher_give_the_same_update_on_one(tmp_path, monkeypatch, caplog):
    expected, arguments = trained(tiny.trainer(tmp_path)), tiny.arguments

    def seeing_two_gpus(*given, **changes):
        made = arguments(*given, **changes)
        made._n_gpu = 2
        return made

    monkeypatch.setattr(tiny, "arguments", seeing_two_gpus)
    torch.testing.assert_close(trained(tiny.trainer(tmp_path, per_device_train_batch_size=2)), expected)
    assert "accelerate launch" in caplog.text


def test_reentrant_checkpointing_is_refused_under_ddp_alone():
    net, ddp = tiny.model(), SimpleNamespace(distributed_type=DistributedType.MULTI_GPU)
    net.gradient_checkpointing_enable({"use_reentrant": False})
    engines.check_checkpointing(net, ddp)
    net.gradient_checkpointing_enable({"use_reentrant": True})
    engines.check_checkpointing(net, SimpleNamespace(distributed_type=DistributedType.NO))
    with pytest.raises(DittoError, match="use_reentrant"):
        engines.check_checkpointing(net, ddp)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_no_weight(tmp_path, reentrant):
    def run(**changes):
        net = add_lora(tiny.looping_model("llama"), 2, top_layers=1)
        return trained(tiny.trainer(tmp_path, CURE, net=net, max_steps=2, **changes))

    saving = {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": {"use_reentrant": reentrant}}
    torch.testing.assert_close(run(**saving), run())


def test_a_token_beyond_the_embeddings_is_named(tmp_path):
    with pytest.raises(DittoError, match="resize_token_embeddings"):
        tiny.trainer(tmp_path, net=tiny.model(vocab_size=300)).train()


def test_a_mixture_of_experts_that_returns_its_router_logits_is_mined(tmp_path):
    net = tiny.looping_model("mixtral")
    net.config.output_router_logits = True
    trainer = tiny.trainer(tmp_path, DittoConfig(answer_tokens=100, cure_after=0.0), net=net, max_steps=1)
    trainer.train()
    assert logged(trainer, "exit_loss")


@pytest.mark.parametrize(("bias", "warned"), [(20, True), (-20, False)])
def test_a_run_that_penalises_nothing_says_so(tmp_path, caplog, bias, warned):
    net = tiny.looping_model("phi")
    net.lm_head.bias.data[2] = bias
    trainer = tiny.trainer(tmp_path, CURE, net=net, max_steps=1)
    trainer.logged_loops = [] if warned else [Row([1, *[300, 301] * 60], 1)]
    with caplog.at_level(logging.WARNING):
        trainer.train()
    assert ("Nothing was penalised" in caplog.text) == warned


def test_a_model_in_4_bits_is_cured_and_merged_into_its_unrounded_weights(cli, mistake, saved, tmp_path):
    start, out = tmp_path / "start", tmp_path / "run"
    tiny.model(hidden_size=64, intermediate_size=64, head_dim=32).save_pretrained(start)
    tiny.tokenizer().save_pretrained(start)
    assert Checkpoint(str(start), LoadOptions(load_in_4bit=True)).load().is_loaded_in_4bit
    command = ["train", start, "--data", saved / "texts.txt", "--config", saved / "tiny.yaml", "--out", out]
    assert "needs --lora" in mistake(*command, "--load-in-4bit")
    cli(*command, "--load-in-4bit", "--lora", "--merge", "--lora-layers", 1, "--checks", 0, "--max_steps", 2)
    before, after = (load_file(folder / "model.safetensors") for folder in (start, out / "model"))
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {name for name in before if "layers.1" in name and "proj" in name}


def test_mining_leaves_a_model_in_4_bits_its_gradients(tmp_path):
    tiny.model(hidden_size=64, intermediate_size=64, head_dim=32).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    net = add_lora(Checkpoint(str(tmp_path), LoadOptions(load_in_4bit=True)).load_for_training(lora=True), 4)
    tiny.trainer(tmp_path / "run", CURE, net=net)
    tokens, weight = torch.arange(10, 30)[None], net.base_model.model.model.layers[0].mlp.up_proj.lora_B.default.weight

    def gradient():
        return torch.autograd.grad(net.train()(tokens, labels=tokens).loss, weight)

    before = gradient()
    with torch.no_grad():
        net.eval()(tokens)
    torch.testing.assert_close(gradient(), before)


def test_a_gated_model_has_a_message_of_its_own(monkeypatch):
    def refuse(*_, **__):
        raise OSError("You are trying to access a gated repo.\nMake sure to have access to it.")

    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", refuse)
    with pytest.raises(DittoError, match="hf auth login"):
        Checkpoint("maker/model")

"""What the user brought comes out again: adapters, towers, types and settings. A run survives being cut off."""

import json
import shutil
import signal

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

from ditto import DittoConfig, DittoTrainer
from ditto.cli.main import main
from ditto.jobs import fitting
from ditto.models.loading import Checkpoint
from tests import tiny

TOKENS = torch.tensor([[5, 6, 7, 8]])
QUICK = ["--checks", 0, "--task-count", 0, "--probe-sentences", 0, "--prompts", 1]
ADAPTERS = {
    "fresh": {},
    "trained": {"init_lora_weights": False},
    "pissa": {"init_lora_weights": "pissa"},
    "olora": {"init_lora_weights": "olora"},
    "dora": {"use_dora": True, "init_lora_weights": False},
}


def lora(kind):
    return peft.LoraConfig(r=2, target_modules=["q_proj", "down_proj"], task_type="CAUSAL_LM", **ADAPTERS[kind])


def with_vision_tower():
    text = tiny.model("mistral").config.to_dict()
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "head_dim": 8,
    }
    config = transformers.Mistral3Config(
        text_config=text, vision_config={**sizes, "image_size": 28}, image_token_index=399
    )
    return transformers.Mistral3ForConditionalGeneration(config)


@pytest.fixture
def train(saved, tmp_path):
    def command(model, *extra, out="run", name="train"):
        files = ["--data", saved / "texts.txt", "--config", saved / "tiny.yaml", "--out", tmp_path / out]
        return list(map(str, [name, model, *files, *QUICK, *extra]))

    return command


def save(net, folder):
    net.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return folder


@pytest.mark.parametrize("way", ["get_peft_model", "add_adapter"])
@pytest.mark.parametrize("kind", ADAPTERS)
def test_the_reference_is_the_model_as_training_found_it(tmp_path, kind, way):
    net = tiny.model()
    net = peft.get_peft_model(net, lora(kind)) if way == "get_peft_model" else net.add_adapter(lora(kind)) or net
    found = net(TOKENS).logits
    trainer = tiny.trainer(tmp_path, net=net, learning_rate=1.0, max_steps=2)
    trainer.train()
    trained = net(TOKENS).logits
    with trainer.ditto_reference() as reference:
        torch.testing.assert_close(reference(TOKENS).logits, found)
    assert torch.equal(net(TOKENS).logits, trained)
    assert not torch.allclose(trained, found, atol=1e-4)


@pytest.mark.parametrize("flags", [[], ["--lora", "--merge"]], ids=["all weights", "merged"])
@pytest.mark.parametrize(
    ("family", "dtype"), [("gpt2", "float16"), ("llama", "bfloat16"), ("gemma2", "float32"), ("mistral3", "bfloat16")]
)
def test_at_a_rate_near_zero_what_went_in_comes_out(cli, train, tmp_path, family, dtype, flags):
    net = (with_vision_tower() if family == "mistral3" else tiny.model(family)).to(getattr(torch, dtype))
    net.generation_config.update(do_sample=True, temperature=0.6, eos_token_id=[7, 2], pad_token_id=9)
    went_in, came_out = save(net, tmp_path / "start"), tmp_path / "run" / "model"
    cli(*train(went_in, "--learning_rate", 1e-12, "--max_steps", 1, *flags))
    weights = (load_file(folder / "model.safetensors") for folder in (came_out, went_in))
    torch.testing.assert_close(*weights, rtol=0, atol=1e-7)
    for name in ("config.json", "generation_config.json"):
        ours, theirs = (json.loads((folder / name).read_text()) for folder in (came_out, went_in))
        assert {key: ours[key] for key in theirs if "_config" not in key} == {
            k: theirs[k] for k in theirs if "_config" not in k
        }


@pytest.mark.parametrize("flags", [[], ["--lora"], ["--lora", "--merge"]], ids=" ".join)
def test_the_users_adapter_is_kept(cli, train, tmp_path, flags):
    base = transformers.AutoModelForCausalLM.from_pretrained(save(tiny.model(), tmp_path / "base"))
    tuned = peft.get_peft_model(base, lora("trained"))
    cli(*train(save(tuned, tmp_path / "adapter"), "--learning_rate", 1e-12, "--max_steps", 1, *flags))
    logits = Checkpoint(str(tmp_path / "run" / "model")).load()(TOKENS).logits
    torch.testing.assert_close(logits, tuned(TOKENS).logits)
    assert not torch.allclose(logits, tiny.model()(TOKENS).logits, atol=1e-3)


def test_compare_keeps_the_adapter_beside_the_merged_model(cli, train, saved, tmp_path):
    cli(*train(saved / "gpt2", "--lora", "--merge", "--methods", "mle", name="compare"))
    assert (tmp_path / "run" / "mle-adapter" / "adapter_model.safetensors").exists()
    assert (tmp_path / "run" / "mle" / "model.safetensors").exists()


def test_a_changed_model_or_deleted_weights_are_not_passed_over(cli, mistake, train, tmp_path):
    command = train(save(tiny.model(), tmp_path / "start"))
    cli(*command)
    shutil.rmtree(tmp_path / "run" / "model")
    assert "weights are gone" in mistake(*command)
    save(tiny.model(initializer_range=0.5), tmp_path / "start")
    assert "model_hash was" in mistake(*command)


@pytest.mark.parametrize("mishap", ["sigterm", "before the save", "model.safetensors", "optimizer.pt"])
def test_a_run_that_is_cut_off_ends_as_a_whole_one_does(cli, train, saved, tmp_path, monkeypatch, mishap):
    flags = ["--save_steps", 2, "--learning_rate", 0.01, "--lr_scheduler_type", "constant"]
    cli(*train(saved / "gpt2", *flags, out="whole"))
    step, checkpoints = DittoTrainer.training_step, tmp_path / "run" / "checkpoints" / "model"

    def signalled_in_the_third(trainer, *arguments):
        if trainer.state.global_step == 2:
            signal.raise_signal(signal.SIGTERM)
        return step(trainer, *arguments)

    with monkeypatch.context() as patch:
        if mishap == "sigterm":
            patch.setattr(DittoTrainer, "training_step", signalled_in_the_third)
        else:
            patch.setattr(fitting, "_save", lambda *_: signal.raise_signal(signal.SIGTERM))
        assert main(train(saved / "gpt2", *flags)) == 143
    last = checkpoints / f"checkpoint-{3 if mishap == 'sigterm' else 4}"
    state = json.loads((last / "trainer_state.json").read_text())
    state["stateful_callbacks"]["ditto_seconds"] += 1000
    (last / "trainer_state.json").write_text(json.dumps(state))
    if is_damaged := (last / mishap).exists():
        (last / mishap).write_bytes((last / mishap).read_bytes()[:-99])
    training = cli(*train(saved / "gpt2", *flags))["training"]
    assert (training["resumed"], training["updates"], training["seconds"] > 1000) == (True, 4, not is_damaged)
    weights = (load_file(tmp_path / run / "model" / "model.safetensors") for run in ("run", "whole"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_one_streams_activations_are_freed_before_the_next_runs(tmp_path):
    net, events = tiny.model(), []

    def note(_, __, output):
        if output.requires_grad:
            events.append("forward")
            output.register_hook(lambda _: events.append("backward"))

    net.model.norm.register_forward_hook(note)
    tiny.trainer(tmp_path, DittoConfig.preset("v0.1", **tiny.RECIPE), net=net, max_steps=1).train()
    assert events == ["forward", "backward"] * 3

import math

import datasets
import pytest
import torch
from transformers import DataCollatorForLanguageModeling, DataCollatorWithFlattening, Trainer

from ditto import DittoConfig, DittoError, DittoTrainer, score
from ditto.data.collator import Collator
from ditto.models.adapters import add_lora
from tests import tiny
from tests.tiny import logged, trained

CONFIGS = {
    "default": DittoConfig(answer_tokens=120, answers_per_round=8, cure_after=0.25),
    "default, no data": DittoConfig(answer_tokens=120, answers_per_round=8, learn_data=False),
    "v0.1": DittoConfig(**tiny.RECIPE),
    "overuse": DittoConfig(**tiny.RECIPE, overuse_aversion=2.0),
    "calibration": DittoConfig(**tiny.RECIPE, calibration=2.0),
    "paper": DittoConfig.paper(),
    "alternating, no data": DittoConfig(**tiny.RECIPE, mix=0.5, combine=False, learn_data=False),
    "ul_token_seq": DittoConfig.preset("ul_token_seq", mined_tokens=12, mined_prefix=(4,)),
}


def assert_same(first, second, atol=1e-6):
    torch.testing.assert_close(first, second, rtol=0, atol=atol)


@pytest.mark.parametrize("changes", [{}, {"attention_dropout": 0.3}])
@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_mix_zero_gives_the_stock_trainers_weights(tmp_path, changes, smoothing):
    settings = {"gradient_accumulation_steps": 2, "label_smoothing_factor": smoothing}
    ours = trained(tiny.trainer(tmp_path, DittoConfig(mix=0), net=tiny.model(**changes), **settings))
    assert_same(ours, trained(tiny.trainer(tmp_path, net=tiny.model(**changes), kind=Trainer, **settings)))
    assert (ours - tiny.weights(tiny.model())).abs().max() > 1e-3


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_under_sgd_the_datas_weight_is_a_factor_on_the_learning_rate(tmp_path, smoothing):
    def make(config, **changes):
        return tiny.trainer(tmp_path, config, net=tiny.model(), label_smoothing_factor=smoothing, **changes)

    ours = make(DittoConfig(mix=0, data_weight=3), learning_rate=0.01)
    assert_same(trained(ours), trained(make(None, kind=Trainer, learning_rate=0.03)))


def test_calibration_adds_the_same_step_to_a_smoothed_loss_as_to_a_plain_one(tmp_path):
    def step(weight, smoothing):
        config = DittoConfig.preset("mle", calibration=weight)
        return trained(tiny.trainer(tmp_path, config, net=tiny.model(), label_smoothing_factor=smoothing, max_steps=1))

    assert_same(step(3, 0.1) - step(0, 0.1), added := step(3, 0) - step(0, 0))
    assert added.abs().max() > 1e-4


@pytest.mark.parametrize("name", CONFIGS)
def test_accumulation_gives_the_same_update(tmp_path, name):
    whole = tiny.trainer(tmp_path, CONFIGS[name], per_device_train_batch_size=8)
    parts = tiny.trainer(tmp_path, CONFIGS[name], per_device_train_batch_size=2, gradient_accumulation_steps=4)
    assert_same(trained(whole), trained(parts), atol=1e-5)
    assert logged(whole, "loss") == pytest.approx(logged(parts, "loss"), rel=1e-4)


@pytest.mark.parametrize("name", ["default", "default, no data", "v0.1", "overuse", "paper"])
def test_a_resumed_run_ends_with_the_same_weights(tmp_path, name):
    def make():
        net = tiny.looping_model()
        net.transformer.drop.p = 0.1
        return tiny.trainer(
            tmp_path, CONFIGS[name], net=net, max_steps=8, save_strategy="steps", save_steps=3, optim="adamw_torch"
        )

    expected = trained(make())
    assert torch.equal(trained(make(), resume_from_checkpoint=str(tmp_path / "checkpoint-3")), expected)


def test_the_guide_reads_the_usage_that_mining_counts(tmp_path):
    plain, averse = (trained(tiny.trainer(tmp_path, CONFIGS[name])) for name in ("v0.1", "overuse"))
    assert (plain - averse).abs().max() > 1e-4


def test_resuming_warns_of_missing_weights_but_not_of_tied_ones(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("transformers.trainer.logger.warning", warnings.append)
    tiny.trainer(tmp_path, save_strategy="steps", save_steps=3).train()
    grown = tiny.looping_model()
    grown.extra = torch.nn.Parameter(torch.zeros(1), requires_grad=False)
    tiny.trainer(tmp_path, DittoConfig(mix=0), net=grown).train(str(tmp_path / "checkpoint-3"))
    assert [warning for warning in warnings if "missing keys" in warning and "['extra']" in warning]


def test_gradient_checkpointing_changes_nothing(tmp_path):
    assert_same(trained(tiny.trainer(tmp_path, gradient_checkpointing=True)), trained(tiny.trainer(tmp_path)))


def test_packed_rows_train_as_padded_ones_do(tmp_path):
    padded, packed = (tiny.trainer(tmp_path, net=tiny.looping_model("llama")) for _ in range(2))
    packed.data_collator = DataCollatorWithFlattening()
    assert_same(trained(padded), trained(packed), atol=1e-5)


def test_losses_are_logged_apart_and_in_turn(tmp_path):
    trainer = tiny.trainer(tmp_path, DittoConfig.paper())
    trainer.train()
    assert logged(trainer, "mle_loss") == pytest.approx(logged(trainer, "loss")[0::2])
    assert logged(trainer, "ditto_loss") == pytest.approx(logged(trainer, "loss")[1::2])
    assert len(logged(trainer, "ditto_ratio")) == 2


@pytest.mark.parametrize("mix", [0.1, 0.25, 0.5, 0.7, 1])
def test_mix_is_the_share_of_penalty_updates(mix):
    assert DittoConfig(mix=mix).penalty_updates(100) == round(100 * mix)


def test_training_lowers_the_probability_of_repeats(tmp_path):
    def chance_of_looping_on(net):
        return net(torch.tensor([[300] * 8])).logits[0, -1].softmax(0)[300].item()

    net = tiny.looping_model()
    net.transformer.ln_f.weight.data.mul_(4)
    before = chance_of_looping_on(net)
    config = DittoConfig(**tiny.RECIPE, combine=False)
    tiny.trainer(tmp_path, config, net=net, max_steps=24, optim="adamw_torch", learning_rate=0.01).train()
    assert chance_of_looping_on(net) < 0.5 * before


@pytest.mark.parametrize("preset", ["default", "v0.1"])
def test_training_lowers_the_loops_of_a_looping_model(tmp_path, preset):
    def loop_rate(net):
        tokenizer = tiny.tokenizer()
        prompts = [tokenizer(tiny.prose(seed, 1), return_tensors="pt") for seed in range(100, 108)]
        written = [net.generate(**prompt, max_new_tokens=100, use_cache=True)[0] for prompt in prompts]
        return score(tokenizer.batch_decode(written, skip_special_tokens=True))["loop_rate"]

    net, prompts = tiny.stuck_model(), tiny.tokenizer()([tiny.prose(seed, 1) for seed in range(32)])["input_ids"]
    assert loop_rate(net) == 1
    # No data is learned, so the cure is the recipe's own work. So small a model cannot do the tasks.
    data = [{"input_ids": tokens, "labels": [-100] * len(tokens)} for tokens in prompts]
    small = {"answers_per_round": 16, "task_share": 0} if preset == "default" else {"copy_share": 0, "mined_tokens": 48}
    config = DittoConfig.preset(preset, learn_data=False, **small)
    tiny.trainer(tmp_path, config, net=net, data=data, max_steps=40, optim="adamw_torch", learning_rate=0.01).train()
    assert loop_rate(net) < 0.3


def test_a_row_with_no_sentence_is_counted_and_does_not_stop_the_others(tmp_path, caplog):
    data = [dict(tiny.tokenizer()(text)) for text in ("雨停了。天晴了。我们出门。", "ok")]
    trainer = tiny.trainer(tmp_path, DittoConfig.paper(mix=1), data=data, max_steps=2)
    trainer.train()
    assert logged(trainer, "skipped_rows")[:2] == [1, 2]
    assert len(logged(trainer, "ditto_loss")) == 2
    assert "no usable sentence" in caplog.text


def test_a_batch_with_no_sentence_does_not_become_mle(tmp_path):
    trainer = tiny.trainer(tmp_path, DittoConfig.paper(mix=1), data=[dict(tiny.tokenizer()("ok"))] * 4)
    assert torch.equal(trained(trainer), tiny.weights(tiny.looping_model()))
    assert not logged(trainer, "mle_loss")


def test_a_model_that_hides_its_logits_when_given_labels(tmp_path):
    net = tiny.looping_model()
    net.register_forward_hook(lambda _, __, output: {"loss": output["loss"]} if "loss" in output else None)
    assert_same(trained(tiny.trainer(tmp_path, net=net)), trained(tiny.trainer(tmp_path)))


def test_a_streaming_data_set(tmp_path):
    stream = datasets.Dataset.from_list(tiny.rows()).to_iterable_dataset()
    in_order = tiny.trainer(tmp_path, train_sampling_strategy="sequential")
    assert_same(trained(tiny.trainer(tmp_path, data=stream)), trained(in_order))


def test_bf16_stays_close_to_float32(tmp_path):
    half, full = (tiny.trainer(tmp_path, DittoConfig.paper(), bf16=bf16) for bf16 in (True, False))
    assert_same(trained(half), trained(full), atol=0.02)


def test_a_loss_that_is_not_finite_stops_the_run(tmp_path):
    net = tiny.model()
    net.model.norm.weight.data.fill_(math.nan)
    with pytest.raises(FloatingPointError, match="update 1"):
        tiny.trainer(tmp_path, net=net).train()


def test_evaluation_is_the_stock_trainers(tmp_path):
    ours, stock = (tiny.trainer(tmp_path, kind=kind).evaluate(tiny.rows()) for kind in (DittoTrainer, Trainer))
    assert ours["eval_loss"] == stock["eval_loss"]


def test_the_original_under_lora_is_the_adapter_switched_off(tmp_path):
    trainer = tiny.trainer(tmp_path, net=add_lora(tiny.model(), 2), learning_rate=5.0)
    trainer.train()
    tokens = torch.tensor([[5, 6, 7]])
    with trainer.ditto_reference() as original:
        assert original is trainer.model
        assert torch.equal(original(tokens).logits, tiny.model()(tokens).logits)
    assert not torch.allclose(trainer.model(tokens).logits, tiny.model()(tokens).logits)


def test_a_missing_tokenizer_or_labels_is_a_clear_error(tmp_path):
    with pytest.raises(DittoError, match="processing_class=tokenizer"):
        DittoTrainer(model=tiny.model(), args=tiny.arguments(tmp_path))
    trainer = DittoTrainer(
        tiny.model(), tiny.arguments(tmp_path), train_dataset=tiny.rows(), processing_class=tiny.tokenizer()
    )
    with pytest.raises(DittoError, match="no labels"):
        trainer.train()


def test_eos_is_learned_when_it_is_also_the_padding():
    labels = Collator(2)([{"input_ids": [5, 6, 2]}, {"input_ids": [7, 2]}])["labels"]
    assert labels.tolist() == [[5, 6, 2], [7, 2, -100]]


def test_warnings_before_training(tmp_path, caplog):
    tiny.trainer(tmp_path, max_steps=1).train()
    assert not [record for record in caplog.records if record.name.startswith("ditto")]
    tokenizer = tiny.tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    data = [dict(tokenizer("The cat hid. " * 9 + "</s>"))] * 4
    collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    DittoTrainer(tiny.model(eos_token_id=7), tiny.arguments(tmp_path, max_steps=1), collator, data).train()
    assert "EOS is 2 ('</s>'), but the model stops at [7]" in caplog.text
    assert "EOS is masked" in caplog.text
    assert "4 of the first 4 training rows loop" in caplog.text


@pytest.mark.parametrize(
    "bad", [{"decay": 1.1}, {"mix": -1}, {"decay": math.nan}, {"variant": "l1"}, {"units": ()}, {"mix": "0.5"}]
)
def test_bad_settings_are_refused_by_name(bad):
    with pytest.raises(DittoError, match=next(iter(bad))):
        DittoConfig(**bad)

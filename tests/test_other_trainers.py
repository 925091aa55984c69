import datasets
import pytest
import torch
from transformers import DataCollatorForSeq2Seq, Seq2SeqTrainingArguments
from trl import SFTConfig, SFTTrainer

from ditto import DittoConfig, DittoSeq2SeqTrainer, DittoSFTTrainer, make_compute_metrics
from tests import tiny
from tests.tiny import logged, trained


def summariser(folder, family, config, **changes):
    tokenizer, net = tiny.tokenizer(), tiny.model(family)
    pairs = [dict(tokenizer(tiny.prose(n), text_target=tiny.prose(-n, 2 + n % 3) + "</s>")) for n in range(8)]
    return DittoSeq2SeqTrainer(
        model=net,
        args=tiny.arguments(
            folder, Seq2SeqTrainingArguments, predict_with_generate=True, generation_max_length=12, **changes
        ),
        train_dataset=pairs,
        eval_dataset=pairs,
        data_collator=DataCollatorForSeq2Seq(tokenizer),
        processing_class=tokenizer,
        compute_metrics=make_compute_metrics(tokenizer),
        ditto_config=config,
    )


@pytest.mark.parametrize("family", ["bart", "t5"])
@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_seq2seq_accumulation_gives_the_same_update(tmp_path, family, smoothing):
    config = DittoConfig(**tiny.RECIPE)
    whole, parts = (
        summariser(
            tmp_path,
            family,
            config,
            per_device_train_batch_size=8 // n,
            gradient_accumulation_steps=n,
            label_smoothing_factor=smoothing,
        )
        for n in (1, 4)
    )
    torch.testing.assert_close(trained(whole), trained(parts), rtol=0, atol=1e-5)
    assert len(logged(whole, "ditto_loss")) == 4


def test_seq2seq_mle_is_the_models_own_loss_and_generation_is_scored(tmp_path):
    trainer = summariser(tmp_path, "t5", DittoConfig.paper(), per_device_train_batch_size=8)
    metrics = trainer.evaluate()
    trainer.train()
    assert logged(trainer, "mle_loss")[0] == pytest.approx(metrics["eval_loss"])
    assert {"eval_rougeLsum", "eval_rep_4", "eval_loop_rate"} <= metrics.keys()


def chat_trainer(folder, kind, config=None, family="llama", **changes):
    chats = [
        {
            "messages": [
                {"role": "user", "content": tiny.prose(n, 1)},
                {"role": "assistant", "content": tiny.prose(-n, 3)},
            ]
        }
        for n in range(16)
    ]
    return kind(
        model=tiny.model(family),
        args=tiny.arguments(folder, SFTConfig, bf16=False, **changes),
        train_dataset=datasets.Dataset.from_list(chats),
        processing_class=tiny.tokenizer(chat=True),
        **({"ditto_config": config} if config else {}),
    )


def test_sft_with_mix_zero_gives_trls_weights(tmp_path):
    ours = chat_trainer(tmp_path, DittoSFTTrainer, DittoConfig(mix=0))
    torch.testing.assert_close(trained(ours), trained(chat_trainer(tmp_path, SFTTrainer)), rtol=0, atol=1e-6)


@pytest.mark.parametrize("packing", [False, True])
def test_sft_penalises_and_anchors(tmp_path, packing):
    trainer = chat_trainer(tmp_path, DittoSFTTrainer, DittoConfig(**tiny.RECIPE), packing=packing, max_length=128)
    trainer.train()
    assert len(logged(trainer, "ditto_loss")) == 4
    # TRL patches `forward`; an anchor that copied the patch would follow the model and stay at 0.
    assert logged(trainer, "anchor_loss")[2] > 1e-7


def test_sft_keeps_the_experts_balancing_loss_and_trls_log(tmp_path):
    ours, stock = (
        chat_trainer(tmp_path, kind, config, family="mixtral", router_aux_loss_coef=1.0)
        for kind, config in ((DittoSFTTrainer, DittoConfig(mix=0)), (SFTTrainer, None))
    )
    torch.testing.assert_close(trained(ours), trained(stock), rtol=0, atol=1e-6)
    for key in ("aux_loss", "entropy", "mean_token_accuracy", "num_tokens"):
        assert logged(ours, key) == pytest.approx(logged(stock, key))

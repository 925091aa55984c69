"""What ditto hands to reporters, to TRL's DPO and to the hub."""

import json
from types import SimpleNamespace

import datasets
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import Trainer
from trl import DPOConfig, DPOTrainer

from ditto import DittoConfig, RepetitionCallback, RepetitionNeuronCallback, find_loop
from ditto.jobs import publishing
from tests import tiny


def reported(folder, reporter):
    callbacks = [RepetitionCallback(config=tiny.EVALUATION), RepetitionNeuronCallback(tiny.NEURONS)]
    evaluating = {"eval_strategy": "steps", "eval_steps": 2, "eval_dataset": tiny.rows(4)}
    trainer = tiny.trainer(folder, kind=Trainer, callbacks=callbacks, report_to=reporter, **evaluating)
    trainer.train()
    return pytest.approx([*tiny.logged(trainer, "eval_rep_4"), *tiny.logged(trainer, "neurons_overlap")])


def test_the_callbacks_measures_reach_tensorboard(tmp_path):
    expected = reported(tmp_path, "tensorboard")
    events = EventAccumulator(str(tmp_path / "runs" / "ditto")).Reload()
    scalars = [*events.Scalars("eval/rep_4"), *events.Scalars("neurons/overlap")]
    assert ([event.step for event in scalars], [event.value for event in scalars]) == ([2, 4, 4], expected)


def test_the_callbacks_measures_reach_mlflow(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    import mlflow

    expected = reported(tmp_path, "mlflow")
    client, run = mlflow.MlflowClient(), mlflow.last_active_run().info.run_id
    metrics = [*client.get_metric_history(run, "eval_rep_4"), *client.get_metric_history(run, "neurons_overlap")]
    assert ([metric.step for metric in metrics], [metric.value for metric in metrics]) == ([2, 4, 4], expected)


def test_dpo_trains_on_the_mined_preferences(tmp_path):
    config = DittoConfig(learn_data=False, answer_tokens=120, answers_per_round=4, task_share=0)
    prompts = tiny.tokenizer()([tiny.prose(seed, 1) for seed in range(4)])["input_ids"]
    data = [{"input_ids": tokens, "labels": [-100] * len(tokens)} for tokens in prompts]
    tiny.trainer(tmp_path, config, net=tiny.stuck_model(), data=data, max_steps=1).train()
    pairs = [json.loads(line) for line in (tmp_path / "mined" / "preferences-0.jsonl").read_text().splitlines()]
    assert all(pair["rejected"].startswith(pair["chosen"]) and not find_loop(pair["chosen"]) for pair in pairs)
    trainer = DPOTrainer(
        tiny.stuck_model(),
        tiny.stuck_model(),
        tiny.arguments(tmp_path, DPOConfig, bf16=False),
        train_dataset=datasets.Dataset.from_list(pairs),
        processing_class=tiny.tokenizer(),
    )
    trainer.train()
    assert tiny.logged(trainer, "rewards/margins")[-1] > 0


def test_the_hub_gets_the_finished_model_with_its_card_and_no_pickle(cli, mistake, saved, tmp_path, monkeypatch):
    uploads = []
    hub = SimpleNamespace(
        create_repo=lambda name, **_: SimpleNamespace(repo_id=name),
        upload_folder=lambda repo_id, folder_path, **_: uploads.append((repo_id, [*folder_path.rglob("*")])),
    )
    monkeypatch.setattr(publishing, "HfApi", lambda token: hub)
    monkeypatch.setattr(publishing, "get_token", lambda: None)
    command = ["train", saved / "gpt2", "--data", saved / "texts.txt", "--config", saved / "tiny.yaml"]
    command += ["--out", tmp_path / "run", "--checks", 0, "--push_to_hub", "--hub_model_id", "team/cured"]
    assert "hf auth login" in mistake(*command)
    cli(*command, "--hub_token", "made-up")
    ((repository, files),) = uploads
    assert (repository, {file.suffix for file in files}) == ("team/cured", {".json", ".safetensors", ".md"})

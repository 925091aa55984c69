import pytest
import torch
from transformers import EarlyStoppingCallback, Trainer

from ditto import DittoTrainer, RepetitionCallback, RepetitionNeuronCallback
from tests import tiny
from tests.tiny import logged, trained

EVALUATING = {"eval_strategy": "steps", "eval_steps": 2, "eval_dataset": tiny.rows(4)}


@pytest.mark.parametrize("kind", [Trainer, DittoTrainer])
def test_callbacks_leave_the_weights_bit_for_bit(tmp_path, kind):
    def run(*callbacks):
        net = tiny.looping_model()
        net.transformer.drop.p = 0.1
        return trained(tiny.trainer(tmp_path, net=net, kind=kind, callbacks=list(callbacks), **EVALUATING))

    repetition = RepetitionCallback(config=tiny.EVALUATION, every=1)
    neurons = RepetitionNeuronCallback(tiny.NEURONS, each_evaluation=True)
    assert torch.equal(run(repetition, neurons), run())
    assert repetition.result["count"] == 5
    assert [entry["step"] for entry in neurons.result["history"]] == [2, 4]


def test_early_stopping_can_use_the_results_from_any_place_in_the_list(tmp_path):
    best = {"metric_for_best_model": "rep_4", "greater_is_better": False, "load_best_model_at_end": True}
    trainer = tiny.trainer(
        tmp_path,
        kind=Trainer,
        callbacks=[EarlyStoppingCallback(), RepetitionCallback(config=tiny.EVALUATION)],
        **{**best, **EVALUATING, "save_strategy": "steps", "save_steps": 2, "max_steps": 20, "learning_rate": 0.0},
    )
    trainer.train()
    assert trainer.state.global_step == 4
    assert trainer.state.best_metric == logged(trainer, "eval_rep_4")[0] > 0.8


def test_with_no_evaluation_the_run_is_measured_at_its_end(tmp_path):
    trainer = tiny.trainer(tmp_path, kind=Trainer, callbacks=[RepetitionCallback(config=tiny.EVALUATION)])
    trainer.train()
    assert len(logged(trainer, "eval_loop_rate")) == 1


def test_the_neuron_callback_survives_a_resume(tmp_path):
    def run(**resume):
        callback = RepetitionNeuronCallback(tiny.NEURONS)
        tiny.trainer(tmp_path, callbacks=[callback], save_strategy="steps", save_steps=2).train(**resume)
        return callback.result

    whole = run()
    assert run(resume_from_checkpoint=str(tmp_path / "checkpoint-2")) == whole
    assert whole["change"]["rank_correlation"] < 1


def test_an_unchanged_model_has_unchanged_neurons(tmp_path):
    callback = RepetitionNeuronCallback(tiny.NEURONS)
    tiny.trainer(tmp_path, callbacks=[callback], learning_rate=0.0).train()
    change = callback.result["change"]
    assert (change["overlap"], change["rank_correlation"], change["change_per_layer"]) == (1, pytest.approx(1), [0, 0])

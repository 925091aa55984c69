"""What users' programs and stored files rely on. These expectations may grow, and never change."""

import inspect
import json

import pytest

import ditto
from ditto import DittoConfig, DittoError, storage
from ditto.training.planner import Planner
from tests import tiny

PARAMETERS = {
    "RepetitionCallback": "texts config every",
    "RepetitionNeuronCallback": "config prompts each_evaluation",
    "activate": "model neurons amount start module",
    "deactivate": "model neurons start module",
    "ditto_loss": "logprobs previous decay variant",
    "find_loop": "text",
    "find_repetition_neurons": "model tokenizer config prompts seed",
    "make_compute_metrics": "tokenizer rouge",
    "mauve": "texts references featuriser seeds",
    "scale": "model neurons factor start module",
    "score": "texts references tokens",
}
CLASSES = "DittoConfig DittoError DittoSeq2SeqTrainer DittoTrainer EvaluationConfig NeuronConfig RepetitionMetric"


def test_the_public_names_and_their_parameters():
    assert sorted(ditto.__all__) == sorted([*PARAMETERS, *CLASSES.split()])
    assert all(inspect.isclass(getattr(ditto, name)) for name in [*CLASSES.split(), "DittoSFTTrainer"])
    for name, expected in PARAMETERS.items():
        assert list(inspect.signature(getattr(ditto, name)).parameters)[: len(expected.split())] == expected.split()


def test_the_papers_config_is_the_papers():
    config = DittoConfig.paper()
    assert (config.decay, config.mix, config.variant, config.units) == (0.5, 0.5, "abs", ("sentence",))
    assert (config.penalty_weight, config.pseudo_share, config.row_length, config.learn_data) == (1, 1, None, True)
    assert config.contrast == config.relapse == 0
    assert not any([config.mined_share, config.copy_share, config.anchor, config.free_repeats, config.combine])


def test_a_checkpoints_state_of_version_1_opens():
    saved = {
        "version": 1,
        "examples": [{"tokens": [5, 6], "learned": [True, True], "source": None}],
        "mined": [{"tokens": [5, 6, 6], "start": 1, "source": None, "previous": [-1, -1, 1], "copied": []}],
        "skipped_rows": 3,
    }
    assert json.loads(Planner(tiny.model(), tiny.tokenizer(), DittoConfig(), 0, json.dumps(saved)).saved()) == saved


def test_a_file_from_a_later_release_is_refused_and_left_alone(tmp_path):
    (tmp_path / "results.json").write_text('{"version": 2}')
    with pytest.raises(DittoError, match="Upgrade ditto"):
        storage.cached(tmp_path / "results.json", dict)
    assert (tmp_path / "results.json").read_text() == '{"version": 2}'

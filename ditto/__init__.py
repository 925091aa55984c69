"""Train language models out of repetition loops.

The names in `__all__` are the stable interface. They load on first use, so that `ditto score` never imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ditto.errors import DittoError
    from ditto.evaluation.config import EvaluationConfig
    from ditto.evaluation.mauve import mauve
    from ditto.metrics.evaluate_metric import RepetitionMetric
    from ditto.metrics.reward import loop_reward
    from ditto.metrics.scoring import make_compute_metrics, score
    from ditto.neurons.interventions import activate, deactivate, scale
    from ditto.neurons.study import NeuronConfig, find_repetition_neurons
    from ditto.recipe.config import DittoConfig
    from ditto.recipe.terms.ditto import ditto_loss
    from ditto.text.loops import find_loop
    from ditto.training.neuron_callback import RepetitionNeuronCallback
    from ditto.training.repetition_callback import RepetitionCallback
    from ditto.training.sft_trainer import DittoSFTTrainer as DittoSFTTrainer
    from ditto.training.trainer import DittoSeq2SeqTrainer, DittoTrainer

__version__ = "0.2.0"

# DittoSFTTrainer is public too, but needs an extra and so must stay out of `from ditto import *`.
__all__ = [
    "DittoConfig",
    "DittoError",
    "DittoSeq2SeqTrainer",
    "DittoTrainer",
    "EvaluationConfig",
    "NeuronConfig",
    "RepetitionCallback",
    "RepetitionMetric",
    "RepetitionNeuronCallback",
    "activate",
    "deactivate",
    "ditto_loss",
    "find_loop",
    "find_repetition_neurons",
    "loop_reward",
    "make_compute_metrics",
    "mauve",
    "scale",
    "score",
]

_HOMES = {
    "neurons.interventions": ("activate", "deactivate", "scale"),
    "neurons.study": ("NeuronConfig", "find_repetition_neurons"),
    "errors": ("DittoError",),
    "metrics.evaluate_metric": ("RepetitionMetric",),
    "evaluation.config": ("EvaluationConfig",),
    "evaluation.mauve": ("mauve",),
    "metrics.reward": ("loop_reward",),
    "metrics.scoring": ("make_compute_metrics", "score"),
    "recipe.terms.ditto": ("ditto_loss",),
    "text.loops": ("find_loop",),
    "recipe.config": ("DittoConfig",),
    "training.neuron_callback": ("RepetitionNeuronCallback",),
    "training.repetition_callback": ("RepetitionCallback",),
    "training.sft_trainer": ("DittoSFTTrainer",),
    "training.trainer": ("DittoSeq2SeqTrainer", "DittoTrainer"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"ditto.{module}"), name)
    raise AttributeError(f"module 'ditto' has no attribute {name!r}")

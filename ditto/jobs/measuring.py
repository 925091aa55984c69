"""Measuring a saved model."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

from torch import nn

from ditto.data.corpus import DataConfig, Encoder, EvaluationSet, evaluation_set
from ditto.errors import require_extra
from ditto.evaluation.config import EvaluationConfig
from ditto.evaluation.evaluator import Evaluator
from ditto.evaluation.probe import probe
from ditto.generation.own_text import own_requests, sample_own_text
from ditto.io.reading import Source
from ditto.models.loading import Checkpoint, LoadOptions
from ditto.models.onednn import onednn_layers
from ditto.models.structure import device_of, position_limit
from ditto.storage import Json
from ditto.tasks.user_tasks import read_tasks


def check_evaluation(config: EvaluationConfig, options: LoadOptions) -> None:
    """The models and files that an evaluation names must exist, and that should show before any long work."""
    if config.tasks:
        read_tasks(config.tasks)
    if config.judge:
        Checkpoint(config.judge, options)
    if config.mauve:
        require_extra("mauve", "MAUVE")
        Checkpoint(config.mauve_featuriser, options, must_generate=False)


def source_for(checkpoint: Checkpoint, data: str, config: DataConfig) -> Source:
    return Source(data, config, "seq2seq" if checkpoint.seq2seq else "causal")


def encoder_for(checkpoint: Checkpoint, config: DataConfig) -> Encoder:
    config = replace(config, max_prompted_length=min(config.max_prompted_length, position_limit(checkpoint.config)))
    return Encoder(checkpoint.vocabulary, config, checkpoint.seq2seq, position_limit(checkpoint.config))


def read_examples(checkpoint: Checkpoint, data: str, config: DataConfig, length: int) -> EvaluationSet:
    return evaluation_set(source_for(checkpoint, data, config), encoder_for(checkpoint, config), length)


def evaluator_for(
    checkpoint: Checkpoint,
    data: str | None,
    reading: DataConfig,
    config: EvaluationConfig,
    seed: int,
    plain_text: bool = False,
) -> Evaluator:
    """On the source's text, or with none on our requests or, for a base model or `plain_text`, the model's own."""
    human = False
    if data:
        source, encoder = source_for(checkpoint, data, reading), encoder_for(checkpoint, reading)
        examples, human, *_ = evaluation_set(source, encoder, config.row_length, config.prompts)
    elif checkpoint.is_chat and not plain_text:
        examples = own_requests(checkpoint.vocabulary, config.prompts, seed)
    else:
        model = checkpoint.load()
        examples = sample_own_text(
            model, checkpoint.vocabulary, checkpoint.ends, config.prompts, config.row_length, seed
        )
    return Evaluator(checkpoint.vocabulary, checkpoint.ends, examples, config, human, seed, checkpoint.options)


def measure(checkpoint: Checkpoint, evaluator: Evaluator, original: Checkpoint, baseline: Json | None = None) -> Json:
    model, config = checkpoint.load(), evaluator.config

    def reference() -> AbstractContextManager[nn.Module]:
        return nullcontext(model) if checkpoint is original else _in_place_of(model, original)

    with onednn_layers(model):
        result = evaluator.measure(model, reference, baseline)
    if config.probe_sentences:
        sizes = (config.probe_sentences, config.probe_copies)
        result["probe"] = probe(model, evaluator.vocabulary, evaluator.sentences(), *sizes, seed=evaluator.seed)
    return result


@contextmanager
def _in_place_of(model: nn.Module, original: Checkpoint) -> Iterator[nn.Module]:
    """The original on the device, while the model waits on the CPU, so that the device never holds both."""
    device = device_of(model)
    model.to("cpu")
    reference = original.load()
    try:
        with onednn_layers(reference):
            yield reference
    finally:
        # The caller's name for it outlives the block, so its memory is given up here.
        reference.to("cpu")
        model.to(device)

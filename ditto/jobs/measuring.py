"""Measuring a saved model."""

from contextlib import nullcontext
from dataclasses import replace

from ditto.analysis.probe import probe
from ditto.data.corpus import DataConfig, Encoder, evaluation_examples
from ditto.data.examples import Example
from ditto.data.reading import Source
from ditto.errors import require_extra
from ditto.metrics.evaluation import Evaluator
from ditto.metrics.evaluation_config import EvaluationConfig
from ditto.models.loading import Checkpoint
from ditto.models.own_text import sample_own_text
from ditto.models.structure import position_limit
from ditto.storage import Json


def checked_data(checkpoint: Checkpoint, config: DataConfig) -> DataConfig:
    """A default length shrinks to fit a short model. A length that the user chose must fit as it is."""
    if config.max_length == DataConfig.max_length:
        config = replace(config, max_length=min(config.max_length, position_limit(checkpoint.config)))
    checkpoint.check_length(config.max_length, "max_length")
    return config


def checked_evaluation(checkpoint: Checkpoint, config: EvaluationConfig) -> EvaluationConfig:
    """The same for an evaluation's lengths. The other models that it names must exist."""
    limit, default = position_limit(checkpoint.config), EvaluationConfig()
    is_default = config.prefix_tokens == default.prefix_tokens and config.new_tokens == default.new_tokens
    if is_default and limit < config.row_length:
        config = replace(config, prefix_tokens=limit // 3, new_tokens=limit - limit // 3)
    length = config.new_tokens if checkpoint.seq2seq else config.row_length
    checkpoint.check_length(length, "prefix_tokens plus new_tokens")
    if config.judge:
        Checkpoint(config.judge, checkpoint.options)
    if config.mauve:
        require_extra("mauve", "MAUVE")
        Checkpoint(config.mauve_featuriser, checkpoint.options, must_generate=False)
    return config


def source_for(checkpoint: Checkpoint, data: str, config: DataConfig) -> Source:
    return Source(data, config, "seq2seq" if checkpoint.seq2seq else "causal")


def encoder_for(checkpoint: Checkpoint, config: DataConfig) -> Encoder:
    config = replace(config, max_prompted_length=min(config.max_prompted_length, position_limit(checkpoint.config)))
    return Encoder(checkpoint.vocabulary, config, checkpoint.seq2seq)


def read_examples(checkpoint: Checkpoint, data: str, config: DataConfig, length: int) -> list[Example]:
    return evaluation_examples(source_for(checkpoint, data, config), encoder_for(checkpoint, config), length)


def evaluator_for(
    checkpoint: Checkpoint, data: str | None, reading: DataConfig, config: EvaluationConfig, seed: int
) -> Evaluator:
    """On the source's text, or with none on the model's own."""
    if data:
        examples = read_examples(checkpoint, data, reading, config.row_length)
    else:
        model = checkpoint.load()
        examples = sample_own_text(
            model, checkpoint.vocabulary, checkpoint.ends, config.prompts, config.row_length, seed
        )
    return Evaluator(checkpoint.vocabulary, checkpoint.ends, examples, config, bool(data), seed, checkpoint.options)


def measure(checkpoint: Checkpoint, evaluator: Evaluator, original: Checkpoint) -> Json:
    model, config = checkpoint.load(), evaluator.config
    result = evaluator.measure(model, lambda: nullcontext(model if checkpoint is original else original.load()))
    if config.probe_sentences:
        sizes = (config.probe_sentences, config.probe_copies)
        result["probe"] = probe(model, evaluator.vocabulary, evaluator.sentences(), *sizes, seed=evaluator.seed)
    return result

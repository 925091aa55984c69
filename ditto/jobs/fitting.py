"""One stage of training, from a checkpoint to a plain model folder."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import torch
from transformers import PrinterCallback, ProgressCallback, TrainingArguments, set_seed

from ditto import ranks
from ditto.data.collator import Collator
from ditto.data.corpus import Corpus, as_columns
from ditto.data.vocabulary import Vocabulary
from ditto.evaluation.evaluator import Evaluator
from ditto.jobs.aiming import aim
from ditto.jobs.folder import appearing_whole, last_whole_checkpoint
from ditto.jobs.run_callbacks import Candidates, Clock, QuietProgress, SaveOnSigterm, StopOnTime, StopWhenCured
from ditto.jobs.run_config import RunConfig
from ditto.models.layers import settings_kept, switch_off_dropout
from ditto.models.loading import Checkpoint
from ditto.models.onednn import onednn_layers
from ditto.models.structure import pad_id, text_modules
from ditto.neurons.study import NeuronConfig
from ditto.recipe.config import DittoConfig
from ditto.storage import Json
from ditto.training.neuron_callback import RepetitionNeuronCallback, TokenisedNeuronCallback
from ditto.training.repetition_callback import RepetitionCallback
from ditto.training.trainer import DittoTrainer

logger = logging.getLogger(__name__)

_NEURON_PROMPTS = 256


@dataclass(frozen=True)
class Stage:
    """What a stage's trainer is made of. The model is loaded, and has its adapter if the run asks for one."""

    model: Any
    tokenizer: Any
    args: TrainingArguments
    train_dataset: datasets.Dataset
    eval_dataset: datasets.Dataset
    ditto_config: DittoConfig


MakeTrainer = Callable[[Stage], DittoTrainer]


def usual_trainer(stage: Stage) -> DittoTrainer:
    return DittoTrainer(
        model=stage.model,
        args=stage.args,
        train_dataset=stage.train_dataset,
        eval_dataset=stage.eval_dataset,
        data_collator=Collator(pad_id(stage.model)),
        processing_class=stage.tokenizer,
        ditto_config=stage.ditto_config,
    )


def fit(
    start: Checkpoint,
    corpus: Corpus,
    validator: Evaluator,
    config: RunConfig,
    args: TrainingArguments,
    target: Path,
    make_trainer: MakeTrainer,
    seconds_after: float,
) -> Json:
    """Train, or go on from the last whole checkpoint, and save the model as `target`. Returns a record of it.

    `seconds_after` is what the run is expected to take after that, for the progress bar.
    """
    set_seed(args.seed)
    # The validator does the measuring. These rows only give the trainer an evaluation to hang it on.
    eval_dataset = datasets.Dataset.from_list(list(map(as_columns, corpus.validation[:2])))
    model = prepared(start.load_for_training(config.run.lora), start, config)
    trainer = make_trainer(Stage(model, start.tokenizer, args, corpus.train, eval_dataset, config.ditto))
    trainer.logged_loops, trainer.served_answers = corpus.logged_loops, corpus.served_answers
    trainer.mined_folder = target.parent / "mined" / target.name
    trainer.remove_callback(PrinterCallback)
    if trainer.pop_callback(ProgressCallback):
        trainer.add_callback(QuietProgress(seconds_after))
    clock, sigterm = Clock(), SaveOnSigterm()
    if config.run.max_minutes is not None:
        trainer.add_callback(StopOnTime(clock, config.run.max_minutes))
    if args.eval_strategy != "no":
        checks = RepetitionCallback.sharing(validator, trainer.ditto_reference)
        checks.on_init_end(args, trainer.state, trainer.control, model=trainer.model)
        trainer.add_callback(checks)
        trainer.add_callback(Candidates)
        if config.ditto.mines_long_answers and not config.ditto.learn_data:
            trainer.add_callback(StopWhenCured)
    neurons = _neuron_callback(config.neurons, corpus, validator.vocabulary)
    if config.run.neurons:
        trainer.add_callback(neurons)
    trainer.add_callback(clock)
    trainer.add_callback(sigterm)

    resume = last_whole_checkpoint(Path(args.output_dir))
    with settings_kept(trainer.model), onednn_layers(trainer.model, is_training=True), sigterm.listening():
        if config.aims:
            if config.run.neurons and resume is None:
                context = {"model": trainer.model, "processing_class": start.tokenizer}
                neurons.on_train_begin(args, trainer.state, trainer.control, **context)
            began, folder = time.monotonic(), trainer.mined_folder
            trainer.served_answers = aim(trainer.model, start, corpus, config, folder, args.seed, resume is not None)
            clock.seconds_before = time.monotonic() - began
        trainer.train(resume_from_checkpoint=resume)
    seconds, state = clock.seconds, trainer.state
    _save(trainer, start, config, target)
    best = state.best_model_checkpoint
    kept = int(best.rpartition("-")[2]) if best and Path(best).is_dir() else state.global_step
    return {
        "updates": state.global_step,
        "kept_update": kept,
        "seconds": seconds,
        "resumed": resume is not None,
        "history": state.log_history,
        "neurons": neurons.result or None,
    }


def _neuron_callback(config: NeuronConfig, corpus: Corpus, vocabulary: Vocabulary) -> RepetitionNeuronCallback:
    examples = corpus.validation[:_NEURON_PROMPTS]
    if config.answer_tokens:
        return TokenisedNeuronCallback(config, examples, corpus.logged_loops)
    texts = [vocabulary.decode(example.source or example.tokens) for example in examples]
    return RepetitionNeuronCallback(config, prompts=texts)


def prepared(model: Any, start: Checkpoint, config: RunConfig) -> Any:
    """With its adapter, and with the weights frozen that the run leaves alone."""
    if not config.run.dropout:
        switch_off_dropout(model)
    if config.run.lora and hasattr(model, "peft_config"):
        logger.warning("%s is an adapter, so it is trained on, with its own rank and layers.", start.name)
        return model
    if config.run.lora:
        from ditto.models.adapters import add_lora

        return add_lora(model, config.run.lora_rank, config.run.lora_layers, only_feed_forward=config.aims)
    frozen = set(model.modules()) - text_modules(model)
    if config.run.freeze_embeddings:
        frozen |= {model.get_input_embeddings(), model.get_output_embeddings()}
    for weight in (weight for module in frozen for weight in module.parameters(recurse=False)):
        weight.requires_grad_(False)
    return model


def _save(trainer: DittoTrainer, start: Checkpoint, config: RunConfig, target: Path) -> None:
    # The trainer switches the cache off, and a model saved so would generate slowly for ever.
    trainer.model.config.use_cache = getattr(start.config, "use_cache", True)
    if config.run.merge:
        as_trained = target.with_name("adapter" if target.name == "model" else f"{target.name}-adapter")
    elif not config.run.lora and start.saved_dtype != torch.float32:
        as_trained = Path(trainer.args.output_dir) / "float32"
    else:
        as_trained = target
    with appearing_whole(as_trained) as folder:
        trainer.save_model(str(folder))
        if ranks.is_main():
            (folder / "training_args.bin").unlink(missing_ok=True)  # a pickle, and config.yaml says it all
    if as_trained == target:
        return
    # One plain model in the original's type. It is read back from the files, since the trainer may hold only shards.
    with appearing_whole(target) as folder:
        if ranks.is_main():
            Checkpoint(str(as_trained), start.options).load_for_saving(start.saved_dtype).save_pretrained(folder)
            start.tokenizer.save_pretrained(folder)

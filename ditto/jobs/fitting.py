"""One stage of training, from a checkpoint to a plain model folder."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
from transformers import PrinterCallback, ProgressCallback, TrainerCallback, TrainingArguments, set_seed

from ditto import ranks
from ditto.data.collator import Collator
from ditto.data.corpus import Corpus, as_columns
from ditto.evaluation.evaluator import Evaluator
from ditto.jobs.folder import appearing_whole, last_whole_checkpoint
from ditto.jobs.run_config import RunConfig
from ditto.models.layers import switch_off_dropout
from ditto.models.loading import Checkpoint
from ditto.models.structure import pad_id
from ditto.recipe.config import DittoConfig
from ditto.storage import Json
from ditto.training.neuron_callback import RepetitionNeuronCallback
from ditto.training.repetition_callback import RepetitionCallback
from ditto.training.trainer import DittoTrainer

_NEURON_PROMPTS = 256


class _QuietProgress(ProgressCallback):
    """The latest losses beside the bar, in place of a line for every log."""

    def on_log(self, args: Any, state: Any, control: Any, logs: Json, **_: Any) -> None:
        shown = {name: f"{value:.3g}" for name, value in logs.items() if name.endswith("_loss") and "eval" not in name}
        if shown and self.training_bar is not None:
            self.training_bar.set_postfix(shown)


class _Candidates(TrainerCallback):
    """Makes every validated update, and the last one, a checkpoint that can be chosen as the best."""

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_evaluate |= state.global_step >= state.max_steps
        control.should_save |= control.should_evaluate


class _StopWhenCured(TrainerCallback):
    """Where there is no data to learn, training on after a clean validation could only do harm."""

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Json, **_: Any) -> None:
        if not any(metrics.get(f"eval_{name}") for name in ("loop_rate", "never_ends", "harms")):
            control.should_training_stop = True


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
) -> Json:
    """Train, or go on from the last whole checkpoint, and save the model as `target`. Returns a record of it."""
    set_seed(args.seed)
    # The validator does the measuring. These rows only give the trainer an evaluation to hang it on.
    eval_dataset = datasets.Dataset.from_list(list(map(as_columns, corpus.validation[:2])))
    trainer = make_trainer(
        Stage(_prepared(start, config), start.tokenizer, args, corpus.train, eval_dataset, config.ditto)
    )
    trainer.logged_loops, trainer.mined_folder = corpus.logged_loops, target.parent / "mined" / target.name
    trainer.remove_callback(PrinterCallback)
    if trainer.pop_callback(ProgressCallback):
        trainer.add_callback(_QuietProgress)
    if args.eval_strategy != "no":
        checks = RepetitionCallback.sharing(validator, trainer.ditto_reference)
        checks.on_init_end(args, trainer.state, trainer.control, model=trainer.model)
        trainer.add_callback(checks)
        trainer.add_callback(_Candidates)
        if config.ditto.mines_long_answers and not config.ditto.learn_data:
            trainer.add_callback(_StopWhenCured)
    prompts = [validator.vocabulary.decode(e.source or e.tokens) for e in corpus.validation[:_NEURON_PROMPTS]]
    neurons = RepetitionNeuronCallback(config.neurons, prompts=prompts)
    if config.run.neurons:
        trainer.add_callback(neurons)

    began = time.monotonic()
    resume = last_whole_checkpoint(Path(args.output_dir))
    trainer.train(resume_from_checkpoint=resume)
    seconds = time.monotonic() - began
    _save(trainer, start, config, target)
    state = trainer.state
    kept = int(state.best_model_checkpoint.rpartition("-")[2]) if state.best_model_checkpoint else state.global_step
    return {
        "updates": state.global_step,
        "kept_update": kept,
        "seconds": seconds,
        "resumed": resume is not None,
        "history": state.log_history,
        "neurons": neurons.result or None,
    }


def _prepared(start: Checkpoint, config: RunConfig) -> Any:
    model = start.load(for_training=True)
    if not config.run.dropout:
        switch_off_dropout(model)
    if config.run.lora:
        from ditto.models.adapters import add_lora

        return add_lora(model, config.run.lora_rank, config.run.lora_layers)
    if config.run.freeze_embeddings:
        for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
            layer.requires_grad_(False)
    return model


def _save(trainer: DittoTrainer, start: Checkpoint, config: RunConfig, target: Path) -> None:
    # The trainer switches the cache off, and a model saved so would generate slowly for ever.
    trainer.model.config.use_cache = getattr(start.config, "use_cache", True)
    merges = config.run.lora and config.run.merge
    saved = target.with_name(target.name.replace("model", "adapter")) if merges else target
    with appearing_whole(saved) as folder:
        trainer.save_model(str(folder))
        if ranks.is_main():
            (folder / "training_args.bin").unlink(missing_ok=True)  # a pickle, and config.yaml says it all
    if merges:
        with appearing_whole(target) as folder:
            if ranks.is_main():
                Checkpoint(str(saved), config.loading).load().save_pretrained(folder)
                start.tokenizer.save_pretrained(folder)

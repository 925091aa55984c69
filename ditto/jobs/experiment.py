"""A model, its data and a folder. Each finished stage is kept, so the same command goes on where it stopped."""

import hashlib
import logging
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import datasets

from ditto import ranks, storage
from ditto.data.corpus import Corpus, NoPromptsError, build_corpus, write_dataset
from ditto.data.examples import Example, Row
from ditto.data.stored_corpus import is_saved, load_corpus, save_corpus
from ditto.errors import DittoError, require_extra
from ditto.evaluation.evaluator import Evaluator
from ditto.generation.own_text import own_requests, sample_own_text
from ditto.io.reading import Source
from ditto.jobs.aiming import aims_by_default, check_aim
from ditto.jobs.arguments import training_arguments
from ditto.jobs.defaults import (
    calls_for_prose,
    default_learning_rate,
    edition_of,
    resolve,
    resolve_loading,
    resolve_recipe,
)
from ditto.jobs.editing import save_edited, widened
from ditto.jobs.fitting import MakeTrainer, fit, usual_trainer
from ditto.jobs.folder import check_folder, claimed, provenance, stored_config
from ditto.jobs.given import Given
from ditto.jobs.measuring import check_evaluation, encoder_for, measure, source_for
from ditto.jobs.publishing import Destination
from ditto.jobs.run_config import RunConfig
from ditto.jobs.served_mining import check_endpoint, served_answers
from ditto.messages import collected_warnings
from ditto.models.loading import Checkpoint
from ditto.neurons.study import NeuronStudy
from ditto.recipe.config import DittoConfig
from ditto.report.page import write_page
from ditto.storage import Json

logger = logging.getLogger(__name__)

_TOKENISED = "tokenised"


class Experiment:
    """Use as `with Experiment(…).opened()`. Both steps catch mistakes, before any long work."""

    def __init__(self, kind: str, model: str, data: str | None, folder: str | Path, given: Given) -> None:
        self.kind, self.folder, self._given = kind, Path(folder), given
        self.warnings: list[str] = []
        self._seconds_to_measure = 0.0
        self._edition = edition_of(stored_config(self.folder).get("job"), given.job)
        self.original = original = Checkpoint(model, resolve_loading(given.sections["loading"], self._edition))
        config = resolve(given, original, bool(data), self._edition)
        check_evaluation(config.evaluation, config.loading)
        check_endpoint(config, original)
        with collected_warnings(self.warnings):
            self._source = source_for(original, data, config.data) if data else None
        if self._source is None and original.seq2seq:
            raise DittoError(f"{model} is an encoder-decoder model, which needs articles and summaries. Give --data.")
        self._arguments = training_arguments(config.training, self.folder, config.run.checks)  # joins the ranks
        if config.run.lora:
            require_extra("peft", "--lora")
        if "wandb" in self._arguments.report_to:
            require_extra("wandb", "report_to=wandb")
        self._job = {
            "kind": kind,
            "model": model,
            "data": data,
            "data_hash": _hash(self._source.files if self._source else []),
            "model_hash": _hash(_model_files(Path(model))),
            "defaults": self._edition,
        }
        check_folder(self.folder, {"job": self._job})
        self._destination = Destination.of(config.training)
        # This loads the weights, so it comes after the quick checks, and is their check too.
        rate = default_learning_rate(original, config.run.lora)
        self.config = replace(config, training={"learning_rate": rate, **config.training})

    @contextmanager
    def opened(self) -> Iterator["Experiment"]:
        """The data is tokenised once: by the first rank, and not again on a resume."""
        stored = self.folder / _TOKENISED
        with tempfile.TemporaryDirectory(prefix="ditto-") as scratch:
            # Faults of the data show before the folder is touched.
            is_reader = ranks.is_main() and not is_saved(stored)
            corpus = self.read(Path(scratch)) if is_reader else self._stored_corpus() if ranks.is_main() else None
            with claimed(self.folder, self._record):
                if is_reader:
                    save_corpus(corpus, self.warnings, stored)
                ranks.barrier()
                self.corpus = self._stored_corpus() or self._own_corpus(Path(scratch))
                yield self

    def read(self, scratch: Path) -> Corpus | None:
        """The data, if there is any, with its training rows in `scratch`."""
        with collected_warnings(self.warnings):
            return self._settled(self._read_corpus(self._source, scratch) if self._source else None)

    def _stored_corpus(self) -> Corpus | None:
        corpus, warnings = load_corpus(self.folder / _TOKENISED)
        for warning in warnings:
            if ranks.is_main() and warning not in self.warnings:
                logger.warning("%s", warning)
                self.warnings.append(warning)
        return self._settled(corpus)

    def _settled(self, corpus: Corpus | None) -> Corpus | None:
        """The recipe depends on what the data holds, and on whether the adapter is aimed."""
        if calls_for_prose(self._given, self.original, corpus, self._edition):
            logger.info("This is a base model continuing prose, so ditto's recipe is the preset prose.")
            self._given = replace(self._given, preset="prose")
        has_answers = bool(corpus and corpus.has_answers)
        self._resolve_recipe(has_answers)
        if self.config.run.aim is None:
            aim = aims_by_default(self.config, self.original)
            self._given = self._given.with_run(aim=aim)
            self.config = replace(self.config, run=replace(self.config.run, aim=aim))
            self._resolve_recipe(has_answers)
        if corpus and not corpus.has_answers and not mines_its_own_rows(self.config.ditto):
            raise DittoError(
                "The data holds prompts with no answers to learn, and this recipe mines none. Give data with "
                "answers, or use the default recipe."
            )
        check_aim(self.config, self.original)
        check_folder(self.folder, self._record)
        return corpus

    def _resolve_recipe(self, has_answers: bool) -> None:
        self.config = replace(self.config, ditto=resolve_recipe(self._given, has_answers, self._edition))

    @property
    def fields_read(self) -> str:
        return self._source.describe_fields() if self._source else ""

    @property
    def _record(self) -> Json:
        return {"job": self._job, **self.config.as_json()}

    @property
    def _asks_own_requests(self) -> bool:
        """With no data, a chat model gets requests for long answers. The other recipes need text, which it writes."""
        return self.original.is_chat and self.config.ditto.mines_long_answers and self.config.ditto.penalises

    def train(
        self,
        name: str,
        ditto: DittoConfig,
        *,
        start: Path | None = None,
        checks: int = 0,
        make_trainer: MakeTrainer = usual_trainer,
        **training: Any,
    ) -> Json:
        """Train the original, or the model in `start`, and save it in `folder / name`. Returns the stage's record."""
        config = replace(self.config, ditto=ditto)
        checkpoints = self.folder / "checkpoints" / name

        def work() -> Json:
            args = training_arguments({**config.training, **training}, checkpoints, checks)
            quick = {
                "prompts": config.run.validation_prompts,
                "mauve": False,
                "task_count": min(config.evaluation.task_count, config.run.validation_tasks),
                "perplexity_rows": config.run.validation_prompts,
            }
            validator = replace(self._evaluator(self.corpus.validation, **quick), split="validation")
            self._begin_wandb_run(name, config)
            corpus = replace(self.corpus, served_answers=self._served_answers(config))
            first, target = self._checkpoint(start), self.folder / name
            if config.aims and config.run.widen:
                first = widened(first, self.folder / "widened")
            return fit(first, corpus, validator, config, args, target, make_trainer, self._seconds_to_measure)

        record = self._stage(f"{name}.training", work)
        if not any((self.folder / name).glob("*.safetensors")):
            raise DittoError(
                f"This run is finished, but its weights are gone from {self.folder / name}. Choose another --out."
            )
        if ranks.is_main():
            shutil.rmtree(checkpoints, ignore_errors=True)
        # The train command publishes its model later, with the card.
        if self.kind != "train":
            self.publish(name)
        return record

    def edit_neurons(self, name: str) -> Json:
        """Save the original in `folder / name`, with the neurons scaled that drive its loops on the validation data."""

        def work() -> Json:
            began, corpus, original = time.monotonic(), self.corpus, self.original
            config = replace(self.config.neurons, intervention_texts=0)
            if original.is_chat and not config.answer_tokens:
                config = replace(config, answer_tokens=self.config.ditto.answer_tokens)
            seed, logged = self._arguments.seed, corpus.logged_loops
            study = NeuronStudy(original.load(), original.tokenizer, config, corpus.validation, seed, logged)
            if edited := study.neurons_to_edit(study.search()):
                save_edited(original, edited, config.edit_factor, self.folder / name)
            return {"edited": edited, "seconds": time.monotonic() - began}

        return self._stage(f"{name}.edit", work)

    def publish(self, name: str) -> None:
        """Upload the model in `folder / name`, if the run pushes to the hub."""
        if ranks.is_main() and self._destination:
            self._destination.upload(self.folder / name)

    def mle_stage(self, make_trainer: MakeTrainer) -> Path | None:
        """The folder of the model after `mle_steps` of MLE; None, which stands for the original, if that is 0."""
        run = self.config.run
        if not run.mle_steps:
            return None
        if run.lora and not run.merge:
            raise DittoError("An adapter trained after the MLE stage would not fit the original model. Add --merge.")
        self.train("base", DittoConfig.preset("mle"), make_trainer=make_trainer, max_steps=run.mle_steps)
        return self.folder / "base"

    def measure(self, name: str, model: Path | None = None, baseline: Json | None = None, **evaluation: Any) -> Json:
        """Evaluate the original, or the model in a folder, on the test data. `baseline` is the original's result."""
        evaluator = replace(self._evaluator(self.corpus.test, **evaluation), whole_rows=self.corpus.whole_rows)
        began = time.monotonic()
        result = self._stage(
            f"{name}.evaluation", lambda: measure(self._checkpoint(model), evaluator, self.original, baseline)
        )
        self._seconds_to_measure = time.monotonic() - began
        return result

    def human_rates(self) -> Json | None:
        return self._evaluator(self.corpus.test).human_rates()

    def finish(self, content: Json) -> Json:
        """Write results.json and report.html."""
        results = {
            **provenance(self.kind, self.original.name, self._arguments.seed, self._record),
            **content,
            "warnings": self.warnings,
        }
        ranks.barrier()
        if ranks.is_main():
            shutil.rmtree(self.folder / _TOKENISED, ignore_errors=True)
            storage.save(self.folder / "results.json", results)
            write_page(results, self.folder / "report.html")
            if "wandb" in self._arguments.report_to:
                from ditto.report.wandb_log import log_report

                if self.kind != "train":
                    self._begin_wandb_run("report", self.config)
                log_report(results)
        return results

    def _begin_wandb_run(self, stage: str, config: RunConfig) -> None:
        if ranks.is_main() and "wandb" in self._arguments.report_to:
            from ditto.report.wandb_log import begin_run

            group = config.training.get("run_name") or self.folder.resolve().name
            begin_run(group, group if self.kind == "train" else f"{group}/{stage}", config.as_json())

    def _served_answers(self, config: RunConfig) -> list[Row]:
        if not (config.run.endpoint and config.ditto.mines_long_answers and config.ditto.method == "ditto"):
            return []
        journal, seed = self.folder / "mined" / "served.jsonl", self._arguments.seed
        return ranks.gather(
            served_answers(config, self.original, self.corpus, journal, seed) if ranks.is_main() else []
        )[0]

    def _read_corpus(self, source: Source, scratch: Path) -> Corpus | None:
        data, evaluation = self.config.data, self.config.evaluation
        encoder = encoder_for(self.original, data)
        try:
            corpus = build_corpus(
                source,
                encoder,
                data.max_length,
                evaluation.row_length,
                scratch,
                evaluation.prompts,
                self.config.run.whole_row_perplexity,
            )
        except NoPromptsError as error:
            logger.warning("%s Going on as with no data.", error)
            return None
        if corpus.has_answers or not self._asks_own_requests:
            return corpus
        # One user's prompts show only some of the ways in which a model gets stuck.
        held_out = {tuple(example.tokens) for example in (*corpus.validation, *corpus.test)}
        requests = own_requests(self.original.vocabulary, data.own_samples, self._arguments.seed)
        ours = write_dataset((request for request in requests if tuple(request.tokens) not in held_out), scratch)
        return replace(corpus, train=datasets.concatenate_datasets([corpus.train, ours]))

    def _own_corpus(self, scratch: Path) -> Corpus:
        config = self.config
        sizes = (config.data.own_samples, config.run.validation_prompts, config.evaluation.prompts)

        seed = self._arguments.seed

        def sample() -> Json:
            model = self.original.load()
            examples = sample_own_text(
                model, self.original.vocabulary, self.original.ends, sum(sizes), config.data.max_length, seed
            )
            return {"rows": [example.tokens for example in examples]}

        if self._asks_own_requests:
            examples = own_requests(self.original.vocabulary, sum(sizes), seed)
        else:
            examples = list(map(Example.plain, self._stage("own_text", sample)["rows"]))
        train, held_out = examples[: sizes[0]], examples[sizes[0] :]
        validation, test = held_out[: sizes[1]], held_out[sizes[1] :]
        return Corpus(
            write_dataset(train, scratch), validation, test, human=False, has_answers=not self._asks_own_requests
        )

    def _evaluator(self, examples: list[Example], **changes: Any) -> Evaluator:
        config = replace(self.config.evaluation, **changes)
        return Evaluator(
            self.original.vocabulary,
            self.original.ends,
            examples,
            config,
            self.corpus.human,
            self._arguments.seed,
            self.config.loading,
        )

    def _checkpoint(self, folder: Path | None) -> Checkpoint:
        return Checkpoint(str(folder), self.config.loading) if folder else self.original

    def _stage(self, name: str, work: Callable[[], Json]) -> Json:
        def work_with_warnings() -> Json:
            with collected_warnings([]) as warnings:
                return {**work(), "warnings": warnings}

        content = storage.cached(self.folder / "stages" / f"{name}.json", work_with_warnings, write=ranks.is_main())
        self.warnings += [warning for warning in content.pop("warnings", []) if warning not in self.warnings]
        ranks.barrier()
        return content


def mines_its_own_rows(recipe: DittoConfig) -> bool:
    """Whether it has anything to train on where the data is prompts alone."""
    return recipe.penalises and bool(recipe.mines_long_answers or recipe.mined_share)


def _model_files(folder: Path) -> list[Path]:
    return sorted(path for suffix in ("safetensors", "bin", "json", "jinja") for path in folder.glob(f"*.{suffix}"))


def _hash(files: list[Path]) -> str | None:
    """So that a run is not resumed on other data, or with another model, under the same name."""
    if not files:
        return None
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]

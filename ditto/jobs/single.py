"""The jobs that measure one model. Each can keep its results in a folder."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path

from ditto import ranks, storage
from ditto.data.corpus import DataConfig
from ditto.errors import DittoError
from ditto.evaluation.config import EvaluationConfig
from ditto.evaluation.copy_texts import STORY
from ditto.evaluation.probe import probe
from ditto.evaluation.verdict import verdict
from ditto.io.reading import ReadOptions, Source
from ditto.jobs.defaults import FIRST_EDITION, edition_of, resolve_evaluation
from ditto.jobs.editing import save_edited
from ditto.jobs.folder import claimed, provenance, stored_config
from ditto.jobs.measuring import check_evaluation, evaluator_for, measure, read_examples
from ditto.models.loading import Checkpoint
from ditto.models.structure import position_limit
from ditto.neurons.looping_texts import Found
from ditto.neurons.study import NeuronConfig, NeuronStudy
from ditto.report.page import write_page
from ditto.storage import Json
from ditto.text.sentences import split_sentences

# Only these decide which looping texts are found, so a folder's texts serve any other setting.
_SEARCH_SETTINGS = (
    "texts",
    "intervention_texts",
    "max_candidates",
    "sampled_tokens",
    "greedy_tokens",
    "margin",
    "answer_tokens",
)


@dataclass(frozen=True)
class SingleJob:
    """A model, perhaps data to take prompts from, and perhaps a folder for the results."""

    checkpoint: Checkpoint
    data: str | None
    reading: DataConfig
    folder: Path | None
    seed: int

    @property
    def edition(self) -> str:
        return edition_of(stored_config(self.folder).get("job") if self.folder else None)

    def evaluate(self, given: Json, against: str | None = None) -> Json:
        """With `against`, that model is measured on the same prompts first, and a verdict compares the two."""
        original = Checkpoint(against, self.checkpoint.options) if against else self.checkpoint
        if original.tokenizer.get_vocab() != self.checkpoint.tokenizer.get_vocab():
            raise DittoError(
                f"{against} has another tokenizer. --against is for the model that this one was made from."
            )
        config = resolve_evaluation(given, self.checkpoint, self.edition)
        check_evaluation(config, self.checkpoint.options)
        evaluator = evaluator_for(original, self.data, self.reading, config, self.seed, self.edition == FIRST_EDITION)

        def work() -> Json:
            before = measure(original, evaluator, original) if against else None
            result = {**measure(self.checkpoint, evaluator, original, before), "human": evaluator.human_rates()}
            return {**result, "before": before, "verdict": verdict(before, result)} if before else result

        return self._run("evaluate", {**asdict(config), "against": against}, work)

    def probe(self, sentences: int, copies: int, books: str | None) -> Json:
        self.checkpoint.check_length(copies + 1, "One token for each of --copies")
        length = min(EvaluationConfig().row_length, position_limit(self.checkpoint.config))
        config = EvaluationConfig(prompts=sentences, prefix_tokens=length // 2, new_tokens=length // 2)
        texts = Source(books, ReadOptions(encoding=self.reading.encoding)).documents() if books else []
        book = [sentence for text in texts for sentence in split_sentences(text.text)] or STORY
        has_text = self.data or not self.checkpoint.seq2seq
        own = (
            evaluator_for(self.checkpoint, self.data, self.reading, config, self.seed, plain_text=True).sentences()
            if has_text
            else []
        )

        def work() -> Json:
            model = self.checkpoint.load()
            return {"probe": probe(model, self.checkpoint.vocabulary, own, sentences, copies, book, self.seed)}

        return self._run("probe", {"sentences": sentences, "copies": copies, "books": books}, work)

    def neurons(self, config: NeuronConfig, save_edit: bool = False) -> Json:
        checkpoint, folder = self.checkpoint, self.folder
        checkpoint.check_length(2 * config.margin + 2, "Twice --margin")
        if save_edit and folder is None:
            raise DittoError("--save-edit needs a folder for the model. Name it with --out.")
        read = read_examples(checkpoint, self.data, self.reading, 2 * config.margin) if self.data else None
        examples, logged = (read.examples, read.logged_loops) if read else ([], [])
        study = NeuronStudy(checkpoint.load(), checkpoint.tokenizer, config, examples, self.seed, logged)

        def work() -> Json:
            if folder is None:
                return study.report(study.search())
            texts = storage.cached(folder / "texts.json", lambda: study.search().to_json(), write=ranks.is_main())
            found = Found.from_json(texts)
            if not save_edit:
                return study.report(found)
            if not (edited := study.neurons_to_edit(found)):
                raise DittoError("No looping text was found, so there is nothing to edit. Try --answer-tokens 512.")
            save_edited(checkpoint, edited, config.edit_factor, folder / "model")
            return {**study.report(found), "edited": edited}

        return self._run("neurons", asdict(config), work, fixed=_SEARCH_SETTINGS)

    def _run(self, kind: str, settings: Json, work: Callable[[], Json], fixed: tuple[str, ...] | None = None) -> Json:
        """`fixed` names the settings that a folder must keep; by default all."""
        job = {
            "kind": kind,
            "model": self.checkpoint.name,
            "data": self.data,
            "seed": self.seed,
            "defaults": self.edition,
        }
        config = storage.plain({"job": job, "data": asdict(self.reading), kind: settings})
        claim = {**config, kind: {key: config[kind][key] for key in fixed or settings}}
        return run_in(self.folder, config, work, claim)


def run_in(folder: Path | None, config: Json, work: Callable[[], Json], claim: Json | None = None) -> Json:
    """Do the work and, given a folder, write its results and its report there. The folder must match `claim`."""
    job = config["job"]
    with claimed(folder, claim or config) if folder else nullcontext():
        results = {**provenance(job["kind"], job["model"], job["seed"], config), **work()}
        if folder and ranks.is_main():
            storage.save(folder / "results.json", results)
            write_page(results, folder / "report.html")
    return results

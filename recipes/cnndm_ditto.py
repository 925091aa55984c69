"""accelerate launch recipes/cnndm_ditto.py [--config FILE] [--model NAME] [--data SOURCE] [--out DIR]"""

from pathlib import Path

from transformers import DataCollatorForSeq2Seq

from ditto import DittoConfig, DittoTrainer
from ditto.cli.recipe import Setting, run_recipe
from ditto.jobs.experiment import Experiment
from ditto.jobs.fitting import Stage
from ditto.storage import Json

CONFIGS = Path(__file__).parents[1] / "configs"


def make_trainer(stage: Stage) -> DittoTrainer:
    """Rows have the article as `input_ids` and the summary as `labels`. Repeats are built from the summary."""
    return DittoTrainer(
        model=stage.model,
        args=stage.args,
        train_dataset=stage.train_dataset,
        eval_dataset=stage.eval_dataset,
        data_collator=DataCollatorForSeq2Seq(stage.tokenizer),
        processing_class=stage.tokenizer,
        ditto_config=stage.ditto_config,
    )


def recipe(experiment: Experiment) -> Json:
    """Summarization: MLE against DITTO, each decoded with and without trigram blocking."""
    config, folder, mle = experiment.config, experiment.folder, DittoConfig.preset("mle")
    base = experiment.mle_stage(make_trainer)

    methods = {}
    for name, method in (("MLE", mle), ("DITTO", config.ditto)):
        model = name.lower()
        stage = experiment.train(model, method, start=base, make_trainer=make_trainer)
        plain = experiment.measure(model, folder / model, no_repeat_ngram_size=0)
        methods[name] = {**plain, "seconds": stage["seconds"], "neurons": stage["neurons"]}
        methods[f"{name}, trigram blocking"] = experiment.measure(
            f"{model}.blocked", folder / model, no_repeat_ngram_size=3
        )
    return experiment.finish({"methods": {**methods, "Human": experiment.human_rates()}})


if __name__ == "__main__":
    run_recipe(
        recipe,
        "compare",
        gpu=Setting(CONFIGS / "cnndm_paper.yaml", "facebook/bart-large", "abisee/cnn_dailymail"),
        cpu=Setting(CONFIGS / "cnndm_cpu.yaml", "google-t5/t5-small", "abisee/cnn_dailymail"),
    )

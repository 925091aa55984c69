"""accelerate launch recipes/wikitext103_ditto.py [--config FILE] [--model NAME] [--data SOURCE] [--out DIR]"""

from pathlib import Path

from transformers import DataCollatorForSeq2Seq

from ditto import DittoConfig, DittoTrainer
from ditto.cli.recipe import Setting, run_recipe
from ditto.jobs.experiment import Experiment
from ditto.jobs.fitting import Stage
from ditto.storage import Json

CONFIGS = Path(__file__).parents[1] / "configs"


def make_trainer(stage: Stage) -> DittoTrainer:
    """As for `Trainer`, with one more argument. The paper's method is `ditto_config=DittoConfig.paper()`."""
    # GPT-2 has no pad token. This collator masks by position, so EOS can stand in for one and still be learned.
    stage.tokenizer.pad_token = stage.tokenizer.pad_token or stage.tokenizer.eos_token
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
    """Open-ended generation as in Xu et al. 2022: an MLE stage, and then DITTO beside more MLE."""
    config, folder, mle = experiment.config, experiment.folder, DittoConfig.preset("mle")
    base = experiment.mle_stage(make_trainer)

    # Both go on from the same model, for the same number of updates.
    stages = {
        "MLE": experiment.train("mle", mle, start=base, make_trainer=make_trainer),
        "DITTO": experiment.train("ditto", config.ditto, start=base, make_trainer=make_trainer),
    }

    methods = {}
    for decoding in config.run.decodings:
        methods[f"Base, {decoding}"] = experiment.measure(f"base.{decoding}", base, decoding=decoding)
        for name, stage in stages.items():
            measures = experiment.measure(f"{name.lower()}.{decoding}", folder / name.lower(), decoding=decoding)
            methods[f"{name}, {decoding}"] = {**measures, "seconds": stage["seconds"], "neurons": stage["neurons"]}
    return experiment.finish({"methods": {**methods, "Human": experiment.human_rates()}})


if __name__ == "__main__":
    run_recipe(
        recipe,
        "compare",
        gpu=Setting(CONFIGS / "wikitext103_paper.yaml", "openai-community/gpt2-large", "Salesforce/wikitext"),
        cpu=Setting(CONFIGS / "wikitext103_cpu.yaml", "distilbert/distilgpt2", "Salesforce/wikitext"),
    )

"""accelerate launch recipes/wikitext103_ditto.py [--config FILE] [--model NAME] [--data SOURCE] [--out DIR]"""

from pathlib import Path

from ditto.cli.recipe import Setting, run_recipe
from ditto.jobs.experiment import Experiment
from ditto.recipe.config import DittoConfig
from ditto.storage import Json

CONFIGS = Path(__file__).parents[1] / "configs"


def recipe(experiment: Experiment) -> Json:
    """Open-ended generation as in Xu et al. 2022: an MLE stage, and then DITTO beside more MLE."""
    config, folder, mle = experiment.config, experiment.folder, DittoConfig.preset("mle")
    base = experiment.mle_stage()

    # Both go on from the same model, for the same number of updates.
    stages = {
        "MLE": experiment.train("mle", mle, start=base),
        "DITTO": experiment.train("ditto", config.ditto, start=base),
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

"""Makes `v0.1/` with the released code. Run it in a checkout of that release, with this folder copied into its tests:

python -m tests.released.record FOLDER
"""

import json
import os
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

import yaml
from transformers import Trainer

import ditto
from ditto.cli.main import main
from tests import tiny
from tests.released import interface, scenarios


def write_json(path, content):
    Path(path).write_text(json.dumps(content) + "\n")


def record_inputs():
    tiny.save_all(Path())
    for name in ("chat", "bert"):
        shutil.rmtree(name)
    config = yaml.safe_load(Path("tiny.yaml").read_text())
    for name in ("tiny.yaml", "chats.jsonl", "pairs.jsonl"):
        Path(name).unlink()
    del config["ditto"], config["neurons"]
    # A large epsilon keeps Adam from blowing up the rounding errors of another machine.
    config["training"] |= {"adam_epsilon": 0.01, "learning_rate": 0.01}
    config["evaluation"] = {"prompts": 3, "prefix_tokens": 6, "perplexity_rows": 3, "probe_sentences": 1}
    Path("small.yaml").write_text(yaml.safe_dump(config))


def record_interface():
    content = {
        "names": [*ditto.__all__, "DittoSFTTrainer"],
        "signatures": interface.signatures(),
        "attributes": interface.attributes(),
        "flags": {command: interface.flags(command) for command in interface.COMMANDS},
        "presets": interface.presets(["default", "paper", "mle", "ul_token", "ul_token_seq", "scalegrad"]),
    }
    write_json("interface.json", content)


def record_losses():
    losses = {}
    for name, (model, preset, changes) in scenarios.RECIPES.items():
        config = ditto.DittoConfig.preset(preset.replace("v0.1", "default"), **changes)
        trainer = scenarios.trainer(model, ditto_config=config)
        trainer.train()
        losses[name] = scenarios.logged_steps(trainer)
    write_json("losses.json", losses)
    shutil.rmtree("scratch")


def record_trainer_checkpoint():
    trainer = scenarios.trainer(out="trainer", save_strategy="steps", save_steps=3)
    trainer.train()
    trainer.model.save_pretrained("trainer/final")
    shutil.rmtree("trainer/checkpoint-6")


def record_runs():
    assert main([*scenarios.TRAIN, "finished"]) == 0
    assert main(scenarios.NEURONS) == 0
    step = Trainer.training_step

    def stop_in_the_third_update(trainer, *arguments):
        if trainer.state.global_step == 2:
            raise KeyboardInterrupt
        return step(trainer, *arguments)

    with patch.object(Trainer, "training_step", stop_in_the_third_update):
        assert main([*scenarios.TRAIN, "interrupted"]) == 130


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    for record in (record_inputs, record_interface, record_losses, record_trainer_checkpoint, record_runs):
        record()
    # Nothing reads these back.
    for pattern in ("report.html", "training_args.bin", ".lock"):
        for path in Path().rglob(pattern):
            path.unlink()

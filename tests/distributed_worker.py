"""One process of a two-process test: trains, resumes and evaluates, and rank 0 saves what came out."""

import json
import os
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from ditto import DittoConfig, RepetitionCallback, RepetitionNeuronCallback, ranks
from tests import tiny

# In order, so that one rank gets the prose and the other only "ok".
LOPSIDED = [row for prose in tiny.rows(5) for row in (prose, dict(tiny.tokenizer()("ok")))]


def engine_arguments(engine):
    if not engine.startswith("zero"):
        return {}
    config = json.loads((Path(__file__).parents[1] / "configs" / "deepspeed" / f"{engine}.json").read_text())
    # A tiny model has nothing above the usual threshold, and would not be sharded.
    config["zero_optimization"] |= {"stage3_param_persistence_threshold": 0} if engine == "zero3" else {}
    return {"deepspeed": config}


def runs(folder, engine, processes):
    def run(name, config=None, batch=4, resume=None, **changes):
        settings = {
            "optim": "adamw_torch",
            "adam_epsilon": 0.01,
            "learning_rate": 0.01,
            **engine_arguments(engine),
            **changes,
        }
        settings["per_device_train_batch_size"] = batch // processes
        keep_alive = tiny.arguments(folder, **engine_arguments(engine))  # ZeRO-3 then shards the model as it loads
        sharding = {}
        if engine == "zero3":
            import deepspeed

            deepspeed.init_distributed("gloo")
        if engine == "fsdp2":
            from transformers.distributed import DistributedConfig

            sharding = {"distributed_config": DistributedConfig(fsdp_size=2)}
        net = AutoModelForCausalLM.from_pretrained(folder.parent / "start", **sharding)
        if engine in ("zero3", "fsdp2"):
            assert hasattr(net.lm_head.weight, "ds_id" if engine == "zero3" else "full_tensor")
        trainer = tiny.trainer(folder / name, config, net=net, **settings)
        trainer.train(resume_from_checkpoint=resume)
        assert keep_alive.world_size == ranks.world_size() == processes
        trainer.save_model(str(folder / name / "model"))
        return trainer

    run("lopsided", DittoConfig.paper(), batch=2, data=LOPSIDED, max_steps=5, train_sampling_strategy="sequential")
    cure = run("cure", DittoConfig(learn_data=False, answer_tokens=80, answers_per_round=4), max_steps=3)
    assert tiny.logged(cure, "exit_loss")
    with cure.ditto_reference() as reference:
        assert hasattr(reference.lm_head.weight, "full_tensor") == (engine in ("zero3", "fsdp2"))
    saving = {"gradient_accumulation_steps": 2, "save_strategy": "steps", "save_steps": 2}
    # transformers cannot resume a model that was sharded as it loaded.
    saving["save_only_model"] = engine == "fsdp2"
    texts = [tiny.prose(seed) for seed in range(5)]
    repetition, neurons = RepetitionCallback(texts, tiny.EVALUATION, every=2), RepetitionNeuronCallback(tiny.NEURONS)
    whole = run("default", callbacks=[repetition, neurons], **saving)
    if engine != "fsdp2":
        run("resumed", resume=str(folder / "default" / "checkpoint-2"), **saving)
    if ranks.is_main():
        outcome = {
            "evaluation": repetition.result,
            "neurons": neurons.result,
            "losses": tiny.logged(whole, "anchor_loss"),
        }
        (folder / "outcome.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    runs(Path(sys.argv[1]), sys.argv[2], processes=2)
    torch.distributed.destroy_process_group()
    # Gloo's threads outlive the group, and on a busy machine they can abort the interpreter as it shuts down.
    os._exit(0)

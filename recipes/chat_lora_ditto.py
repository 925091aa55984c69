"""accelerate launch recipes/chat_lora_ditto.py [--config FILE] [--model NAME] [--data SOURCE] [--out DIR]

This is `ditto train` with a chat model's settings: its own template, loss on the answers only, and a merged LoRA.
chat_sft_script.py beside it trains such a model in a script of its own.
"""

from pathlib import Path

from ditto.cli.recipe import Setting, run_recipe
from ditto.jobs.train import train

CONFIGS = Path(__file__).parents[1] / "configs"
DOLLY = "databricks/databricks-dolly-15k"

if __name__ == "__main__":
    run_recipe(
        train,
        "train",
        gpu=Setting(CONFIGS / "chat_lora_gpu.yaml", "HuggingFaceTB/SmolLM2-1.7B-Instruct", DOLLY),
        cpu=Setting(CONFIGS / "chat_lora_cpu.yaml", "HuggingFaceTB/SmolLM2-135M-Instruct", DOLLY),
    )

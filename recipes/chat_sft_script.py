"""python recipes/chat_sft_script.py MODEL CHATS.jsonl OUT [--max-steps N]

A whole fine-tuning script, to copy and change. It is TRL's usual one, but for the two lines marked `ditto`.
Each line of the data is {"messages": [{"role": "user", "content": …}, {"role": "assistant", "content": …}]}.
"""

import argparse

import torch
from datasets import Dataset
from peft import LoraConfig
from trl import SFTConfig

from ditto import DittoSFTTrainer, EvaluationConfig, RepetitionCallback

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("chats")
parser.add_argument("out")
parser.add_argument("--max-steps", type=int, default=200)
arguments = parser.parse_args()

chats = Dataset.from_json(arguments.chats).train_test_split(test_size=0.1, seed=0)
repetition = RepetitionCallback(config=EvaluationConfig(prompts=32))  # ditto: lets the model write at each evaluation

trainer = DittoSFTTrainer(  # ditto: in place of SFTTrainer
    model=arguments.model,
    args=SFTConfig(
        arguments.out,
        max_steps=arguments.max_steps,
        learning_rate=2e-4,
        eval_strategy="steps",
        eval_steps=0.5,
        bf16=torch.cuda.is_available(),
    ),
    train_dataset=chats["train"],
    eval_dataset=chats["test"],
    peft_config=LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM"),
    callbacks=[repetition],
)
trainer.train()
trainer.save_model()

if result := repetition.result:
    print(f"{result['loop_rate']:.0%} of the answers loop, and {result['harms']} measures got materially worse.")

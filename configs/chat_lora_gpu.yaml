# The recipe v0.1 on a chat model of a few billion parameters with LoRA, for one GPU. These sizes are untuned.
version: 1
ditto:
  preset: v0.1
  mined_tokens: 256
  mine_every: 4
run:
  lora: true
  merge: true
  checks: 4
  validation_prompts: 128
training:
  max_steps: 1000
  per_device_train_batch_size: 8
  learning_rate: 2e-4
data:
  max_prompted_length: 1024
evaluation:
  prompts: 512
  new_tokens: 512
  perplexity_rows: 512

# The recipe v0.1 on a small chat model with LoRA, for two CPU cores. chat_cure_cpu.yaml has the default recipe.
version: 1
ditto:
  preset: v0.1
run:
  lora: true
  merge: true
  checks: 0
training:
  max_steps: 40
data:
  max_prompted_length: 160
evaluation:
  prompts: 24
  new_tokens: 128
  perplexity_rows: 16
  probe_sentences: 0

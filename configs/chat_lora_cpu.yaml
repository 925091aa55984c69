# A small chat model with LoRA, for two CPU cores.
version: 1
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

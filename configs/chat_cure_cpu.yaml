# The default recipe on a small chat model, from prompts alone, within 45 minutes on two slow cores.
version: 1
ditto:
  learn_data: false
run:
  lora: true
  lora_layers: 14
  widen: true
  merge: true
  checks: 0
training:
  max_steps: 160
evaluation:
  probe_sentences: 0

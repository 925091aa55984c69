# The default recipe, cut down to one round of answers and about a quarter of an hour on two slow cores.
version: 1
ditto:
  learn_data: false
  early_turns: true
  strict_turns: true
  turn_weight: 14.0
  exit_weight: 3.0
  choice_weight: 5.0
run:
  lora: true
  lora_layers: 14
  exit_caution: 8.0
  widen: true
  merge: true
  checks: 0
training:
  max_steps: 64
evaluation:
  prompts: 32
  probe_sentences: 0

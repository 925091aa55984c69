# The default recipe on a small chat model, from prompts alone, within 45 minutes on two slow cores.
version: 1
ditto:
  turn_weight: 2
  exit_weight: 8
  hold: 3
  choice_weight: 4
  task_weight: 2
run:
  lora: true
  lora_layers: 14
  aim: true
  merge: true
  checks: 0
training:
  max_steps: 192
  learning_rate: 3e-3
evaluation:
  probe_sentences: 0

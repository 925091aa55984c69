# The default recipe on a small chat model, from prompts alone, in 45 minutes on two slow cores.
version: 1
ditto:
  answers_per_round: 48
  answer_reuse: 3
run:
  lora: true
  lora_layers: 12
  merge: true
  checks: 0
training:
  max_steps: 144
  learning_rate: 2e-3
evaluation:
  probe_sentences: 0

# prose_cpu.yaml for fresher text, at some risk to tasks: about an hour for distilgpt2 on two slow cores.
version: 1
training:
  max_steps: 1100
  per_device_train_batch_size: 1
ditto:
  preset: prose
  mix: 0.5
  mined_tokens: 352
  mine_every: 20
  lapse: 0.004
  aversion: 3.0
  contrast: 7.5
  # Without the lift, so long a run wears the distribution flat.
  contrast_lifts: true
run:
  checks: 0
evaluation:
  new_tokens: 600
  probe_sentences: 0

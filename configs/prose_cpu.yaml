# The preset prose in a long run, for a base model with data: about an hour for distilgpt2 on one slow core.
version: 1
training:
  max_steps: 400
  per_device_train_batch_size: 1
ditto:
  preset: prose
  # Every other update is left to the data, and the time saved goes into rows that reach late loops.
  mix: 0.5
  mined_tokens: 512
  mine_every: 12
  lapse: 0.004
run:
  checks: 0
evaluation:
  new_tokens: 600
  probe_sentences: 0

# The recipe v0.1 for about as long as slow cores can train distilgpt2 in an hour.
version: 1
training:
  max_steps: 400
  per_device_train_batch_size: 1
# With half the default batch, twice the shares give an update its usual rows.
ditto:
  preset: v0.1
  pseudo_share: 0.3
  mined_share: 2.0
  copy_share: 1.0
evaluation:
  new_tokens: 100

# The default recipe for about as long as two slow cores can train distilgpt2 in an hour.
version: 1
run:
  checks: 2
training:
  max_steps: 320
  learning_rate: 1.5e-4

data:
  max_length: 32
  own_samples: 8
evaluation:
  perplexity_rows: 3
  prefix_tokens: 6
  probe_sentences: 1
  prompts: 3
run:
  validation_prompts: 2
training:
  adam_epsilon: 0.01
  learning_rate: 0.01
  logging_steps: 1
  max_steps: 4
  warmup_steps: 0

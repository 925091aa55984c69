# t5-small on the beginnings of the articles, for two CPU cores.
version: 1
ditto:
  preset: paper
  decay: 0.9
training:
  max_steps: 50
  learning_rate: 2e-4
data:
  subset: 3.0.0
  source_prefix: "summarize: "
  max_prompted_length: 256
  max_length: 96
evaluation:
  prompts: 48
  perplexity_rows: 16
  probe_sentences: 0

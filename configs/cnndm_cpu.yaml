# flan-t5-small on the beginnings of the articles, for two CPU cores. Held to BART's least length, it repeats itself.
version: 1
ditto:
  preset: paper
  decay: 0.9
training:
  max_steps: 100
  learning_rate: 2e-4
data:
  subset: 3.0.0
  source_prefix: "summarize: "
  max_prompted_length: 256
  max_length: 96
evaluation:
  prompts: 64
  min_new_tokens: 55
  perplexity_rows: 16
  probe_sentences: 0

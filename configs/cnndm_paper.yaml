# BART-large on CNN/DailyMail, for eight GPUs. The authors released no summarization code: λ is reported
# second-hand, and the rows and the schedule are our own.
version: 1
ditto:
  preset: paper
  decay: 0.9
run:
  mle_steps: 20000
  freeze_embeddings: false
  dropout: true
loading:
  allow_pickle: true  # facebook/bart-large ships its weights as a pickle
training:
  max_steps: 2000
  per_device_train_batch_size: 4
  learning_rate: 3e-5
  warmup_steps: 500
  label_smoothing_factor: 0.1
  save_steps: 500
  logging_steps: 50
data:
  subset: 3.0.0
  max_prompted_length: 1024
  max_length: 142
evaluation:
  decoding: beam
  length_penalty: 2.0
  min_new_tokens: 55
  new_tokens: 140
  prompts: 11490
  perplexity_rows: 1000
  generation_batch_size: 16
  probe_sentences: 0

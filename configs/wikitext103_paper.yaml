# The setting of Xu et al. 2022, for eight GPUs. They train their own 750M model from scratch on rows of 1,536
# tokens. The recipe starts from gpt2-large, which has 1,024 positions; for a longer model pass --max-length 1536.
# The length of the MLE stage, the batch and the learning rate are our choices.
version: 1
ditto:
  preset: paper
run:
  mle_steps: 10000
  decodings: [greedy, top-k, top-p]
  freeze_embeddings: false
  dropout: true
  whole_row_perplexity: true
training:
  max_steps: 10000
  per_device_train_batch_size: 3
  learning_rate: 2e-5
  warmup_steps: 200
  save_steps: 500
  logging_steps: 50
data:
  subset: wikitext-103-raw-v1
  max_length: 1024
evaluation:
  new_tokens: 100
  prompts: 1800
  perplexity_rows: 1800
  mauve: true

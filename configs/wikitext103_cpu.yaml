# The paper's method in small, for two CPU cores. The pretrained model stands in for the MLE stage.
version: 1
ditto:
  preset: paper
training:
  max_steps: 100
  learning_rate: 2e-4
data:
  subset: wikitext-103-raw-v1
evaluation:
  new_tokens: 100
  prompts: 48
  perplexity_rows: 24
  generation_batch_size: 48

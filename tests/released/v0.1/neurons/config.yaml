version: 1
job:
  kind: neurons
  model: gpt2
  data: null
  seed: 42
data:
  column: null
  prompt_column: null
  encoding: null
  layout: auto
  subset: null
  max_length: 128
  max_prompted_length: 512
  source_prefix: ''
  own_samples: 160
neurons:
  texts: 2
  intervention_texts: 1
  max_candidates: 1536
  sampled_tokens: 10
  greedy_tokens: 30
  margin: 6

version: 1
job:
  kind: train
  model: gpt2
  data: texts.txt
  data_hash: f7e7e8ae171bc19f
ditto:
  decay: 0.5
  mix: 1.0
  variant: clip
  penalty_weight: 2.0
  contrast: 6.0
  relapse: 2.0
  combine: true
  pseudo_share: 0.15
  units:
  - sentence
  - phrase
  - word
  - line
  free_repeats: 1
  row_length: 48
  mined_share: 1.0
  mine_every: 16
  mined_prefix:
  - 8
  - 16
  - 32
  - 48
  mined_tokens: 96
  ngram: 3
  near_repeats: true
  steer: 0.6
  copy_share: 0.5
  copy_weight: 3.0
  copy_length: 128
  anchor: 1.5
  aversion: 4.5
  learn_data: true
  data_weight: 1.0
  method: ditto
  ul_alpha: 1.0
  scalegrad_gamma: 0.2
training:
  learning_rate: 0.01
  per_device_train_batch_size: 2
  adam_beta2: 0.99
  warmup_steps: 0
  logging_steps: 1
  save_total_limit: 2
  seed: 42
  max_steps: 4
  use_cpu: true
  dataloader_pin_memory: false
  adam_epsilon: 0.01
data:
  column: null
  prompt_column: null
  encoding: null
  layout: auto
  subset: null
  max_length: 32
  max_prompted_length: 512
  source_prefix: ''
  own_samples: 8
evaluation:
  decoding: greedy
  top_k: 50
  top_p: 0.9
  num_beams: 4
  length_penalty: 1.0
  new_tokens: 100
  min_new_tokens: 0
  no_repeat_ngram_size: 0
  repetition_penalty: 1.0
  dry: false
  generation_batch_size: 32
  prompts: 3
  prefix_tokens: 6
  perplexity_rows: 3
  judge: null
  mauve: false
  mauve_featuriser: openai-community/gpt2-large
  probe_sentences: 1
  probe_copies: 8
neurons:
  texts: 16
  intervention_texts: 16
  max_candidates: 1536
  sampled_tokens: 10
  greedy_tokens: 200
  margin: 50
  batch_size: 96
  window: 30
  top: null
  counts:
  - 50
  - 200
  - 800
  module: null
loading:
  trust_remote_code: false
  allow_pickle: false
run:
  lora: false
  lora_rank: 16
  merge: false
  freeze_embeddings: true
  dropout: false
  checks: 2
  validation_prompts: 2
  neurons: false
  mle_steps: 0
  decodings:
  - greedy

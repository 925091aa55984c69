# prose_cpu.yaml for fresher text at a lower cost in perplexity: under an hour for distilgpt2 on one slow core.
version: 1
training:
  max_steps: 1100
  per_device_train_batch_size: 1
ditto:
  preset: prose
  mix: 0.5
  mined_tokens: 352
  mine_every: 20
  lapse: 0.004
  data_weight: 5.6
  calibration: 5.0
  relapse: 7.0
  anchor: 0.3
  regret: 0.5
  aversion: 2.8
  overuse_aversion: 1.1
  # More gives fresher text and a higher perplexity.
  contrast: 4.5
  # Without the lift, so long a run wears the distribution flat.
  contrast_lifts: true
  whole_tasks: true
  copy_weight: 1.0
run:
  checks: 0
evaluation:
  new_tokens: 600
  probe_sentences: 0

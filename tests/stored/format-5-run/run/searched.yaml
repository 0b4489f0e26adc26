# The space as it was last searched. `search` goes on with it, given this folder as --out.
format_version: 1
name: space
data: demo
architecture:
  channels:
  - 1
  - 2
  joint_lstm: false
  hidden_size: 6
  embedding_size: 6
  attention_size: 4
  feedback: true
  cell: lstm
  residual: false
  decoder: two_layer
  layers: 2
  context: linear
  aoa_gate: false
  attention_kind: additive
  attention_heads: 8
  refiner:
  - none
  - norm
  refiner_layers: 6
  norm: post
  head: words
  readout: sum
  output_scale:
  - 4.0
  - 2.0
  - 8.0
  - 1.0
  - 16.0
routing:
  rules: {}
  attention: per_channel
  language: per_channel
  joint: from_language
  merge: sum
  gates: cascaded
  cell_clamp: 50.0
training:
  epochs: 2
  batch_size: 20
  learning_rate:
  - 0.016
  - 0.008
  - 0.032
  - 0.004
  - 0.064
  schedule: linear
  optimizer: adamw
  weight_decay:
  - 0.1
  - 0.03
  - 0.3
  - 0.0
  - 1.0
  patience: null
  dropout:
  - 0.1
  - 0.0
  - 0.2
  - 0.3
  - 0.4
  - 0.5
  output_dropout: none
  clip_norm: 5.0
  clip_value: null
  label_smoothing: 0.0
  scheduled_sampling: 0.0
  max_words: auto
  scale_features: true
  precision: float32
  backend: auto
  cuda_graphs: auto
  steps_per_epoch: 30
  validation_images: 8
  self_critical: null
  seed: 0
search:
  trials: 4
  time: null
  sampler: pooled
  pruner: asha
  prune_on: score
  prune_after: 1
  prune_factor: 2
  baselines:
  - up_down
  start_from: []
  seeds: 1
  seed: 0
  objectives:
  - score
  constraints:
    max_parameters: null
    max_cell_growth: null
  tune:
  - training.learning_rate
  - training.dropout
  - architecture.output_scale
  - training.weight_decay
  ranges_version: 2
  match_parameters: up_down
  storage: null
resources:
  cpus_per_trial: 1.0
  gpus_per_trial: auto
  executor: in_process
  stack: auto
final: {}

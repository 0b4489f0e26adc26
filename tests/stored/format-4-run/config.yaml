# Not confirmed: its score may be luck. `confirm --trial 3` puts it to the test.
# Its validation CIDEr is estimated at 0.0007 (0.000 to 0.012), with a chance of <1% of being the best of those tried.
# The verdict: Use up_down. The search found nothing better.
# This is trial 3: 2ch A:per_channel L:per_channel sum cascaded
format_version: 2
name: space
data: demo
architecture:
  channels: 2
  joint_lstm: false
  hidden_size: 4
  embedding_size: 6
  attention_size: 4
  feedback: true
  cell: lstm
  residual: false
  decoder: two_layer
  aoa_gate: false
  attention_kind: additive
  refiner: none
  head: words
  readout: sum
  output_scale: 4.0
routing:
  rules: {}
  attention: per_channel
  language: per_channel
  merge: sum
  gates: cascaded
  cell_clamp: 50.0
training:
  epochs: 2
  batch_size: 20
  learning_rate: 0.016
  schedule: linear
  optimizer: adamw
  weight_decay: 0.1
  patience: null
  dropout: 0.1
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

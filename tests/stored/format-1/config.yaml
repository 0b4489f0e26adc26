format_version: 1
name: stored
data: demo
architecture:
  channels: 2
  joint_lstm: true
  hidden_size: 6
  embedding_size: 5
  attention_size: 3
  feedback: true
routing:
  rules:
    leaky: 0.5 * self + 0.5 * joint
  attention: ring
  language:
    hidden: learned
    cell:
      channels:
      - leaky
      - from_attention
  joint: from_language
  merge: mean
  gates: cascaded
  cell_clamp: 50.0
training:
  epochs: 2
  batch_size: 8
  learning_rate: 0.05
  schedule: step
  dropout: 0.0
  output_dropout: none
  clip_norm: 5.0
  clip_value: null
  label_smoothing: 0.0
  scheduled_sampling: 0.0
  max_words: 16
  scale_features: true
  precision: float32
  cuda_graphs: false
  steps_per_epoch: 25
  validation_images: 20
  seed: 0

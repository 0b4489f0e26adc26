# The best captioner found for Flickr8k, in about 21 CPU minutes. docs/findings.md#a-recipe-for-flickr8k has its scores.
data: ../data/flickr8k.h5
architecture:
  decoder: single
  context: aoa
  refiner: norm
  channels: 1
  joint_lstm: false
  hidden_size: 224
  embedding_size: 128
  attention_size: 96
  output_scale: 2
training:
  max_words: 16
  epochs: 10
  learning_rate: 4e-3
  optimizer: adamw
  weight_decay: 0.2
  dropout: 0.3
  self_critical: {epochs: 28, learning_rate: 3e-4, baseline: mean, patience: 1}

# Up-Down for Flickr8k, in about 25 CPU minutes. docs/findings.md#a-recipe-for-flickr8k says how it was chosen.
data: ../data/flickr8k.h5
architecture:
  channels: 1
  joint_lstm: false
  hidden_size: 208
  embedding_size: 128
  attention_size: 104
  output_scale: 2
training:
  max_words: 16
  epochs: 8
  learning_rate: 3e-3
  optimizer: adamw
  weight_decay: 0.2
  dropout: 0.3
  self_critical: {epochs: 7, learning_rate: 2e-4, baseline: mean}

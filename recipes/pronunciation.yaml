# Spelling to phones, for some thousands of words. docs/findings.md says how it was chosen.
data: ../data/pronunciation.h5
architecture:
  decoder: two_layer
  refiner: bilstm
  hidden_size: 128
  embedding_size: 48
  output_scale: 2
training:
  epochs: 24
  batch_size: 64
  learning_rate: 8e-3
  optimizer: adamw
  weight_decay: 0.02
  dropout: 0.2
  label_smoothing: 0.1

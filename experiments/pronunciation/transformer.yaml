# recipes/pronunciation.yaml with a Transformer of its size, at the built-in guesses for its rate and output scale.
data: ../../data/pronunciation.h5
architecture:
  decoder: transformer
  layers: 2
  attention_heads: 4
  refiner: bilstm
  hidden_size: 120
  embedding_size: 48
training:
  epochs: 24
  batch_size: 64
  learning_rate: 2e-3
  optimizer: adamw
  weight_decay: 0.02
  dropout: 0.2
  label_smoothing: 0.1

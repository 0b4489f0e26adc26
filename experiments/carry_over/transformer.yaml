architecture:
  decoder: transformer
  layers: 2
  attention_heads: 4
  refiner: bilstm
  embedding_size: 32
training:
  epochs: 8
  batch_size: 64
  optimizer: adamw
  weight_decay: 0.02
  label_smoothing: 0.1

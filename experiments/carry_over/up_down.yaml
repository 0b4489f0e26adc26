architecture:
  channels: 1
  joint_lstm: false
  refiner: bilstm
  embedding_size: 32
routing:
  attention: per_channel
  language: per_channel
training:
  epochs: 8
  batch_size: 64
  optimizer: adamw
  weight_decay: 0.02
  label_smoothing: 0.1

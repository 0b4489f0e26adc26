# The wiring that won on Flickr8k. Its rivals leave their size out, and all leave their recipe out, so both are made fair.
architecture:
  channels: 1
  joint_lstm: true
  refiner: bilstm
  hidden_size: 64
  embedding_size: 32
routing:
  attention: per_channel
  language: from_attention
  joint: from_language
  gates: cascaded
training:
  epochs: 8
  batch_size: 64
  optimizer: adamw
  weight_decay: 0.02
  label_smoothing: 0.1
resources:
  executor: in_process

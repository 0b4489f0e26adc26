# The paper's output dropout grows with the number of outputs. How much of the table's differences is that alone?
name: no-output-dropout
data: flickr8k.h5
architecture:
  channels: [2, 3]
  joint_lstm: [false, true]
  hidden_size: 64
  embedding_size: 64
  attention_size: 32
routing:
  attention: merged
  language: merged
training:
  epochs: 3
  steps_per_epoch: 200
  learning_rate: 8e-3
  output_dropout: none
search:
  sampler: grid
  seeds: 3
  pruner: none
  baselines: [up_down, nttud_v1, nttud_v2]

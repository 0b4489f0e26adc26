# Is one learning rate fair to all six architectures of the table? They take the paper's merge, gates and rules.
name: learning-rates
data: flickr8k.h5
architecture:
  channels: [1, 2, 3]
  joint_lstm: [false, true]
  hidden_size: 64
  embedding_size: 64
  attention_size: 32
routing:
  attention: merged
  language: merged
training:
  output_dropout: paper
  epochs: 1
  steps_per_epoch: 600
  learning_rate: [4e-3, 8e-3, 16e-3]
  seed: 10  # none of the table's
search:
  tune: off
  match_parameters: off
  trials: 100
  sampler: grid
  pruner: none
  baselines: []

# Up-Down, widened to the size of each of the table's other five architectures, with the table's training.
name: sizes
data: flickr8k.h5
architecture:
  hidden_size: [73, 82, 89, 98, 104]
  embedding_size: 64
  attention_size: 32
training:
  output_dropout: paper
  epochs: 3
  steps_per_epoch: 200
  learning_rate: 8e-3
search:
  tune: off
  match_parameters: off
  sampler: grid
  seeds: 3
  pruner: none
  baselines: []

# Only models with several outputs get the paper's output dropout. These are 25 of the table's models, and NTTUD-v2,
# without it.
name: no-output-dropout
data: flickr8k.h5
architecture:
  channels: [1, 2]
  joint_lstm: [false, true]
  hidden_size: 64
  embedding_size: 64
  attention_size: 32
routing:
  attention: merged
  language: [per_channel, merged, circular]
  merge: [sum, mean]
  gates: [cascaded, none]
training:
  epochs: 3
  steps_per_epoch: 200
  learning_rate: 8e-3
  output_dropout: none
search:
  tune: off
  match_parameters: off
  trials: 26
  sampler: grid
  seeds: 3
  pruner: none
  baselines: [up_down, nttud_v1, nttud_v2]

# 65 small models, with Up-Down, NTTUD-v1 and NTTUD-v2 among them.
name: routing-table
data: flickr8k.h5
architecture:
  channels: [1, 2, 3]
  joint_lstm: [false, true]
  hidden_size: 64
  embedding_size: 64
  attention_size: 32
routing:
  # Twins also try `per_channel` attention. Three channels, which cost the most, are spared it.
  attention: [merged, {channels: [per_channel, per_channel]}]
  language: [per_channel, merged, circular]
  merge: [sum, mean]
  gates: [cascaded, none]
training:
  output_dropout: paper
  epochs: 3
  steps_per_epoch: 200  # two passes over Flickr8k in all
  learning_rate: 8e-3
search:
  tune: off
  match_parameters: off
  trials: 65
  sampler: grid
  seeds: 3
  pruner: none
  baselines: [up_down, nttud_v1, nttud_v2]

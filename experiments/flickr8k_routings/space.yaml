# Routings alone. It writes no recipe, so every model is tuned, over the ranges that release 0.2 had.
name: flickr8k
data: ../../data/flickr8k.h5
architecture:
  channels: [1, 2, 3]
  joint_lstm: [false, true]
  hidden_size: 64
  embedding_size: 64
  attention_size: 32
routing:
  attention: [per_channel, merged]
  language: [per_channel, merged, circular, from_attention]
  merge: [sum, mean]
  gates: [cascaded, none]
training:
  epochs: 3
  steps_per_epoch: 200
search:
  trials: 20
  ranges_version: 1
  baselines: [up_down, nttud_v1]
  match_parameters: 510000
final:
  training:
    epochs: 8
    steps_per_epoch: null

# A small search on Flickr8k: each trial sees the training set once, in three short epochs.
name: flickr8k
data: flickr8k.h5
architecture:
  channels: [1, 2]
  joint_lstm: [false, true]
routing:
  attention: [per_channel, merged]
  language: [per_channel, merged, circular, from_attention]
  merge: [sum, mean]
  gates: [cascaded, none]
training:
  epochs: 3
  steps_per_epoch: 100
search:
  trials: 10
  baselines: [up_down, nttud_v1, nttud_v2]
final:
  architecture:
    hidden_size: 208
    embedding_size: 208
    attention_size: 104
  training:
    epochs: 4
    steps_per_epoch: null

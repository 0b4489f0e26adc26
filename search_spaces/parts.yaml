# AoANet's parts on twin channels, which neither paper tried.
name: parts
data: ../data/flickr8k.h5
architecture:
  channels: [1, 2]
  joint_lstm: [false, true]
  refiner: [none, aoa]
  refiner_layers: 2
  attention_kind: [additive, multi_head]
  aoa_gate: [false, true]
routing:
  attention: [per_channel, merged]
  language: [per_channel, merged, circular]
  merge: mean
search:
  trials: 40
  baselines: [up_down, nttud_v1, aoanet]

# A first search, on synthetic scenes. It needs no download and takes a minute or two on two cores.
name: demo
data: demo
architecture:
  decoder: [two_layer, single]
  context: aoa
  refiner: [none, norm, plain]
  refiner_layers: 1
  norm: pre
  attention_heads: 4
  channels: [1, 2]
  joint_lstm: [false, true]
  hidden_size: 32
  embedding_size: 32
  attention_size: 16
routing:
  attention: [per_channel, merged]
  language: [per_channel, merged, circular, from_attention]
  merge: mean
training:
  epochs: 3
search:
  trials: 12
  baselines: [up_down, nttud_v1]
final:
  training:
    epochs: 8

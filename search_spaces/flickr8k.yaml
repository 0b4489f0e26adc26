# The search behind the README's answer: the parts around the LSTMs, and the routing between them.
# It writes no recipe, so every model is tuned.
name: flickr8k
data: ../data/flickr8k.h5
architecture:
  decoder: [two_layer, single]
  context: aoa
  refiner: [none, norm, plain, aoa]
  refiner_layers: 1
  norm: pre
  attention_heads: 4
  channels: [1, 2]
  hidden_size: 64
  embedding_size: 64
  attention_size: 32
routing:
  attention: [per_channel, merged]
  language: [per_channel, merged, from_attention]
  merge: mean
  gates: none
training:
  epochs: 3
  steps_per_epoch: 200
search:
  trials: 48
  baselines: [up_down, transformer]
  match_parameters: 510000
final:
  training:
    epochs: 8
    steps_per_epoch: null

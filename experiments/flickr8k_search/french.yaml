# The decoder that won on Flickr8k, set up for pronunciation. It writes no recipe, so `compare` tunes every model.
architecture:
  decoder: single
  context: aoa
  refiner: norm
  channels: 2
  hidden_size: 64
  embedding_size: 32
routing:
  attention: per_channel
  merge: mean
training:
  epochs: 8
  batch_size: 64
  label_smoothing: 0.1

# The base model on MSR-VTT. No recipe was published for video, so this is AoANet's.
preset: aoanet
data: ../data/msrvtt.h5
architecture:
  refiner: bilstm
  attention_kind: additive
  context: linear
training:
  max_words: 16

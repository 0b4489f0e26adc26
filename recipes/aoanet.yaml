# AoANet after cross-entropy training. Evaluate it with --beam 2.
preset: aoanet
data: ../data/coco-aoanet.h5
training:
  max_words: 16

# AoANet, then 15 self-critical epochs. Evaluate it with --beam 2.
preset: aoanet
data: ../data/coco-aoanet.h5
training:
  max_words: 16
  self_critical: {epochs: 15, learning_rate: 2e-5, baseline: greedy, patience: 3}

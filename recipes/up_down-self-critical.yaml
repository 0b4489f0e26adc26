# Up-Down, then 20 self-critical epochs at a fixed rate.
preset: up_down
data: ../data/coco.h5
training:
  max_words: 16
  self_critical: {epochs: 20, learning_rate: 5e-5, baseline: greedy}

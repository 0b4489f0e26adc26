# NTT on the Karpathy split: Table I of "Neural Twins Talk & Alternative Calculations".
preset: ntt
data: ../data/coco-boxes.h5
training:
  max_words: 20

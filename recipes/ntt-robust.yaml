# NTT on the Robust split: Table III of "Neural Twins Talk & Alternative Calculations".
preset: ntt
data: ../data/coco-robust.h5
training:
  max_words: 20

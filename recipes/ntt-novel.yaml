# NTT on the Novel split: Table II of "Neural Twins Talk & Alternative Calculations".
preset: ntt
data: ../data/coco-novel.h5
training:
  max_words: 20

# NBT on the Karpathy split: Table I of "Neural Twins Talk & Alternative Calculations".
preset: nbt
data: ../data/coco-boxes.h5
training:
  max_words: 20

# NBT on the Novel split: Table II of "Neural Twins Talk & Alternative Calculations".
preset: nbt
data: ../data/coco-novel.h5
training:
  max_words: 20

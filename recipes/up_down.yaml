# Up-Down on the Karpathy split: Table IV of "Neural Twins Talk & Alternative Calculations".
preset: up_down
data: ../data/coco.h5
training:
  max_words: 16

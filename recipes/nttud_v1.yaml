# NTTUD-v1 on the Karpathy split: Table IV of "Neural Twins Talk & Alternative Calculations".
preset: nttud_v1
data: ../data/coco.h5
training:
  max_words: 16

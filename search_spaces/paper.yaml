# The three models of "Neural Twins Talk & Alternative Calculations", small enough for a laptop.
# The space itself is Up-Down alone; its twins run as baselines, so export one with `--trial`.
name: paper
data: ../data/flickr8k.h5
search:
  trials: 3
  baselines: [up_down, nttud_v1, nttud_v2]
  seeds: 3

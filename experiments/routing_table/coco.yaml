# The whole space on COCO, for GPUs: 120 models at half the published width, each seed about four passes over the data.
# Its learning rate has not been checked as that of table.yaml was.
name: routing-table-coco
data: coco.h5
architecture:
  channels: [1, 2, 3]
  joint_lstm: [false, true]
  hidden_size: 512
  embedding_size: 512
  attention_size: 256
routing:
  attention: [per_channel, merged]
  language: [per_channel, merged, circular, from_attention]
  merge: [sum, mean]
  gates: [cascaded, none]
training:
  epochs: 4
  batch_size: 50
  learning_rate: 1e-3
search:
  tune: off
  trials: 120
  sampler: grid
  seeds: 3
  pruner: none
  baselines: [up_down, nttud_v1, nttud_v2]
resources:
  cpus_per_trial: 2

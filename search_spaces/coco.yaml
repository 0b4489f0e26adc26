# COCO on a GPU cluster: brief trials at half the published width, then the published size and recipe.
name: coco
data: ../data/coco.h5
architecture:
  channels: [1, 2, 3]
  joint_lstm: [false, true]
  hidden_size: 512
  embedding_size: 512
  attention_size: 256
routing:
  attention: [per_channel, merged, ring]
  language:
    hidden: [per_channel, merged, circular, from_attention]
    cell: [per_channel, merged, circular]
  merge: [sum, mean]
  gates: [cascaded, scaled, none]
training:
  epochs: 4
  batch_size: 50
  steps_per_epoch: 1000
  validation_images: 2000
  learning_rate: {low: 4e-4, high: 3e-3, log: true}
search:
  trials: 300
  baselines: [up_down, nttud_v1, nttud_v2]
resources:
  cpus_per_trial: 2
final:
  architecture:
    hidden_size: 1000
    embedding_size: 1000
    attention_size: 512
  training:
    epochs: 30
    batch_size: 100
    steps_per_epoch: null
    validation_images: null
    learning_rate: 5e-4
    schedule: step
    dropout: 0.5
    clip_value: 0.1
    scheduled_sampling: {increase: 0.05, every: 5, limit: 0.25}

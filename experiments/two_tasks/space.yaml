# The same cells, merges and routings for any task. `run.py` sets the data, and the training that suits it.
name: two-tasks
data: demo
architecture:
  channels: [1, 2]
  joint_lstm: [false, true]
  cell: [lstm, gru, layer_norm_lstm, mogrifier, slstm]
  residual: [false, true]
  hidden_size: 64
  embedding_size: 48
  attention_size: 32
routing:
  attention: [per_channel, merged]
  language: [per_channel, merged, circular]
  merge: [mean, max, learned, concat]
  gates: none
training:
  epochs: 3
  learning_rate: 8e-3
search:
  trials: 64
  tune: off
  sampler: random  # it ignores the scores, so both tasks train the same models
  pruner: none
  match_parameters: up_down
  baselines: [up_down]
resources:
  executor: in_process

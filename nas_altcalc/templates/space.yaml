# A starter space, which runs as it is: nas-altcalc search space.yaml
# A list is a choice that the search makes, and so is a range such as {low: 1e-3, high: 1e-2, log: true}.

data: demo                      # synthetic scenes; for your own data, name the file that `prepare` wrote

architecture:                   # which LSTMs exist, and which parts stand around them
  decoder: [two_layer, single]  # Up-Down's two layers of LSTMs, or AoANet's one
  context: aoa                  # how the single decoder makes its context vector
  refiner: [none, norm, plain]  # reworks the regions first: by a layer norm, or by self-attention
  refiner_layers: 1
  norm: pre
  attention_heads: 4
  channels: [1, 2]              # a channel is an attention LSTM with a language LSTM above it
  joint_lstm: [false, true]     # one more LSTM, on top of the channels
  hidden_size: 32               # Up-Down's; the others get as many parameters. Real data needs 128 or more
  embedding_size: 32
  attention_size: 16

routing:                        # which states each LSTM starts a step from
  attention: [per_channel, merged]            # its own, or the merge of its layer's
  language: [per_channel, merged, circular]   # circular: the joint LSTM's
  merge: mean

training:                       # of one brief trial; rate, dropout and weight decay are tuned unless you write them
  epochs: 3

search:
  trials: 8                     # or a time, as in `time: 2h`
  baselines: [up_down]          # published models, or configs of your own, which run first

final:                          # what `export` changes for the full training
  training:
    epochs: 8

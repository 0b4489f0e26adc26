# Every built-in rule on every layer, with hidden and cell states routed apart.
name: routing
data: ../data/flickr8k.h5
architecture:
  channels: [1, 2, 3]
  joint_lstm: [false, true]
routing:
  attention:
    hidden: &attention [per_channel, merged, circular, ring]
    cell: *attention
  language:
    hidden: &language [per_channel, merged, circular, ring, from_attention]
    cell: *language
  joint:
    hidden: &joint [from_language, per_channel]
    cell: *joint
  merge: [sum, mean]
  gates: [cascaded, scaled, none]
search:
  trials: 200
  baselines: [up_down, nttud_v1, nttud_v2]
final:
  architecture:
    hidden_size: 256
    embedding_size: 256
    attention_size: 128
  training:
    epochs: 6
    learning_rate: 3e-3

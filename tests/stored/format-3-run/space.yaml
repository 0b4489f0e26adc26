data: demo
architecture: {channels: [1, 2], hidden_size: 6, embedding_size: 6, attention_size: 4, attention_heads: 1}
routing: {language: [per_channel, from_attention]}
training: {epochs: 2, steps_per_epoch: 30, validation_images: 8}
search: {trials: 4, baselines: [up_down]}
resources: {executor: in_process}

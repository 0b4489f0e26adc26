data: demo
architecture: {channels: [1, 2], refiner: [none, norm], hidden_size: 6, embedding_size: 6, attention_size: 4}
training: {epochs: 2, steps_per_epoch: 30, validation_images: 8}
search: {trials: 4, baselines: [up_down]}
resources: {executor: in_process}

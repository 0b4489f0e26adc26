data: demo
architecture: {hidden_size: 4, embedding_size: 4, attention_size: 2, channels: [1, 2, 3]}
training: {epochs: 2, steps_per_epoch: 8, batch_size: 4, learning_rate: 0.05, validation_images: 8}
search: {trials: 2, pruner: none}

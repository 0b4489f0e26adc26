data: data.h5
architecture: {decoder: transformer, layers: 1, attention_heads: 1, hidden_size: 6, embedding_size: 4}
training: {epochs: 2, steps_per_epoch: 30, learning_rate: 0.03, dropout: 0, schedule: step}

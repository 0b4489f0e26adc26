# The trainings that chose the recipe, on the dev sets. Each variant changes the base by its `set`.
base:
  architecture: {decoder: single, refiner: bilstm, hidden_size: 128, embedding_size: 48}
  training:
    epochs: 24
    batch_size: 64
    learning_rate: 8e-3
    optimizer: adamw
    weight_decay: 0.1
    dropout: 0.2
    label_smoothing: 0.1
variants:
  two-layer:
    languages: [fre, dut, hun]
    set: {architecture.decoder: two_layer, architecture.output_scale: 2}
  decay:
    languages: [fre]
    set: {training.weight_decay: 0.4}
  dropout:
    languages: [fre]
    set: {training.dropout: 0.35}
  two-layer-long:
    languages: [fre]
    set: {architecture.decoder: two_layer, architecture.output_scale: 2, training.epochs: 48, training.dropout: 0.3}
  two-layer-less-decay:
    languages: [fre, dut, hun]
    set: {architecture.decoder: two_layer, architecture.output_scale: 2, training.weight_decay: 0.02}
  two-layer-slower:
    languages: [fre]
    set: {architecture.decoder: two_layer, architecture.output_scale: 2, training.learning_rate: 4e-3}
  two-layer-wider:
    languages: [dut, hun]
    set:
      architecture.decoder: two_layer
      architecture.output_scale: 2
      architecture.hidden_size: 192
      architecture.attention_size: 96
      training.weight_decay: 0.05
      training.learning_rate: 6e-3

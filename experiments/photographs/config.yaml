# Up-Down at its default sizes. A hundred photographs show that the path works; they train no useful model.
training:
  epochs: 12
  batch_size: 8

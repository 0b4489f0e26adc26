"""Sequence to sequence: an encoder's states take the place of an image's regions. The decoder is the captioner's.

pairs                            examples, their symbols, and their data file
formats, reading, preparation    from published tables and lexicons to that file
coding, task                     from examples to tensors and a model, for training
inference                        `evaluate` and `predict`
"""

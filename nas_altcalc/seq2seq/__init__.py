"""The encoder-decoder that every task trains. A task adds its data, its score, and an encoder if it needs another.

vocabulary, packing, batches     outputs as ids, and their layout in a batch
encoder, refiner, head           what stands before and after the decoder
model, routed, whole             the model, with a decoder of routed LSTMs or with another
decoding, ensemble               writing outputs, by one model or several
stacking                         what lets trainings share a stack
self_critical                    training on the score
"""

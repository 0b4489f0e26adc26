"""The encoder-decoder that every task trains. A task adds its data, its score, and an encoder if it needs another.

This file holds the ids that every vocabulary begins with, and imports no torch.
"""

PAD, START, END, UNKNOWN = 0, 1, 2, 3
SPECIALS = ("<pad>", "<start>", "<end>", "<unk>")

"""The ids that every vocabulary begins with. A task's own words or symbols follow them."""

PAD, START, END, UNKNOWN = 0, 1, 2, 3
SPECIALS = ("<pad>", "<start>", "<end>", "<unk>")

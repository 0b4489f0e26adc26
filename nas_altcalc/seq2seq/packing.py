# ruff: noqa
# fmt: off
from nas_altcalc.seq2seq.batches import Tokens as Tokens  # FORWARD
from nas_altcalc.seq2seq.batches import pack as pack  # FORWARD
from nas_altcalc.seq2seq.batches import to_device as to_device  # FORWARD

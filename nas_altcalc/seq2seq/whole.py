# ruff: noqa
# fmt: off
from nas_altcalc.seq2seq.model import new_seq2seq as new_seq2seq  # FORWARD

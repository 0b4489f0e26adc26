# ruff: noqa
# fmt: off
from nas_altcalc.seq2seq.encoder import NormRefiner as NormRefiner  # FORWARD
from nas_altcalc.seq2seq.encoder import BidirectionalRefiner as BidirectionalRefiner  # FORWARD
from nas_altcalc.seq2seq.encoder import refiner_of as refiner_of  # FORWARD

# ruff: noqa
# fmt: off
from nas_altcalc.seq2seq import PAD as PAD  # FORWARD
from nas_altcalc.seq2seq import START as START  # FORWARD
from nas_altcalc.seq2seq import END as END  # FORWARD
from nas_altcalc.seq2seq import UNKNOWN as UNKNOWN  # FORWARD
from nas_altcalc.seq2seq import SPECIALS as SPECIALS  # FORWARD

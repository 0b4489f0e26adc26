# ruff: noqa
# fmt: off
from nas_altcalc.nn.layers import MASKED_SCORE as MASKED_SCORE  # FORWARD
from nas_altcalc.nn.layers import Attend as Attend  # FORWARD
from nas_altcalc.nn.layers import AttentionMemory as AttentionMemory  # FORWARD
from nas_altcalc.nn.layers import Attention as Attention  # FORWARD

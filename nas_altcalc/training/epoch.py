# ruff: noqa
# fmt: off
from nas_altcalc.training.records import Epoch as Epoch  # FORWARD

# ruff: noqa
# fmt: off
from nas_altcalc.routing.rules import LAYERS as LAYERS  # FORWARD

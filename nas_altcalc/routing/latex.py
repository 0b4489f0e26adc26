# ruff: noqa
# fmt: off
from nas_altcalc.routing.equations import latex as latex  # FORWARD

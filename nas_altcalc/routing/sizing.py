# ruff: noqa
# fmt: off
from nas_altcalc.routing.wiring import resized as resized  # FORWARD

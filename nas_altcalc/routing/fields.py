# ruff: noqa
# fmt: off
from nas_altcalc.routing.config import plain_word as plain_word  # FORWARD

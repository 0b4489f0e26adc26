# ruff: noqa
# fmt: off
from nas_altcalc.display import Block as Block  # FORWARD
from nas_altcalc.display import Displayed as Displayed  # FORWARD

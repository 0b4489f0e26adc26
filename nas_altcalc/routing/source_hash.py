# ruff: noqa
# fmt: off
from nas_altcalc.routing.registry import package_of as package_of  # FORWARD

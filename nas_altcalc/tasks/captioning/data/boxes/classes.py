# ruff: noqa
# fmt: off
from nas_altcalc.tasks.grounded.classes import Classes as Classes  # FORWARD
from nas_altcalc.tasks.grounded.classes import Name as Name  # FORWARD

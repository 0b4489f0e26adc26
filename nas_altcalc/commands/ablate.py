# ruff: noqa
from nas_altcalc.commands.confirm import ablate as ablate  # FORWARD

# ruff: noqa
# fmt: off
from nas_altcalc.tasks.grounded.proposals import Proposals as Proposals  # FORWARD

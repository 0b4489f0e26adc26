# ruff: noqa
# fmt: off
from nas_altcalc.training.update import StackedUpdater as StackedUpdater  # FORWARD

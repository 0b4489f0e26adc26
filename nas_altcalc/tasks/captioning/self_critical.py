# ruff: noqa
# fmt: off
from nas_altcalc.tasks.captioning.task import Reward as Reward  # FORWARD
from nas_altcalc.tasks.captioning.task import self_critical_loss as self_critical_loss  # FORWARD

# ruff: noqa
# fmt: off
from nas_altcalc.training.records import log_epochs as log_epochs  # FORWARD

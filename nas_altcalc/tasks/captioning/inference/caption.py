# ruff: noqa
# fmt: off
from nas_altcalc.tasks.captioning.caption import caption as caption  # FORWARD

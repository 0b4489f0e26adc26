# ruff: noqa
# fmt: off
from nas_altcalc.tasks.captioning.captioner import new_model as new_model  # FORWARD

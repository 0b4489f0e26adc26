# ruff: noqa
# fmt: off
from nas_altcalc.tasks.captioning.captioner import CaptionerFolder as CaptionerFolder  # FORWARD

# ruff: noqa
# fmt: off
from nas_altcalc.tasks.captioning.captioner import captioner as captioner  # FORWARD

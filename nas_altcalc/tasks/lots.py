# ruff: noqa
# fmt: off
from nas_altcalc.tasks.splits import hash_fraction as lot_of  # FORWARD
from nas_altcalc.tasks.splits import draw_held_out as draw  # FORWARD

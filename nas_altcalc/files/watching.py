# ruff: noqa
# fmt: off
from nas_altcalc.files.hdf5 import Watch as Watch  # FORWARD

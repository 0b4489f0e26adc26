# ruff: noqa
# fmt: off
from nas_altcalc.training.records import Provenance as Provenance  # FORWARD

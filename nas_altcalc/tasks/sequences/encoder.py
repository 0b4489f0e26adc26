# ruff: noqa
# fmt: off
from nas_altcalc.tasks.sequences.coding import SymbolEncoder as SymbolEncoder  # FORWARD

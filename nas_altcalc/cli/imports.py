# ruff: noqa
# fmt: off
import sys, nas_altcalc.cli.common; sys.modules[__name__] = nas_altcalc.cli.common  # until tests/nn/own_code.py patches `common`

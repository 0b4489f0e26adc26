# ruff: noqa
# fmt: off
from nas_altcalc.cli.common import import_file as import_file  # FORWARD
from nas_altcalc.cli.common import imported as imported  # FORWARD
import sys, nas_altcalc.cli.common; sys.modules[__name__] = nas_altcalc.cli.common  # until tests/nn/own_code.py patches `common`

# ruff: noqa
# fmt: off
from nas_altcalc.files.writing import LEASE_SECONDS as LEASE_SECONDS  # FORWARD
from nas_altcalc.files.writing import file_lock as file_lock  # FORWARD
from nas_altcalc.files.writing import has_flock as has_flock  # FORWARD
import sys, nas_altcalc.files.writing; sys.modules[__name__] = nas_altcalc.files.writing  # until test_locks patches `writing`

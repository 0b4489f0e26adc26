# ruff: noqa
# fmt: off
from nas_altcalc.files.hdf5 import check_once as check_once  # FORWARD
from nas_altcalc.files.hdf5 import mark_checked as mark_checked  # FORWARD

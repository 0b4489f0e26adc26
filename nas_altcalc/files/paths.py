# ruff: noqa
# fmt: off
from nas_altcalc.files import files_under as files_under  # FORWARD

# ruff: noqa
# fmt: off
from nas_altcalc.files.writing import file_lock as file_lock  # FORWARD

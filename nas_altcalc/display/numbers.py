# ruff: noqa
# fmt: off
from nas_altcalc.display import decimals_for as decimals_for  # FORWARD
from nas_altcalc.display import number_text as number_text  # FORWARD

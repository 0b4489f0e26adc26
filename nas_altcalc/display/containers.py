# ruff: noqa
# fmt: off
from nas_altcalc.display import RowList as RowList  # FORWARD
from nas_altcalc.display import ScoreSheet as ScoreSheet  # FORWARD

# ruff: noqa
# fmt: off
from nas_altcalc.display import Heading as Heading  # FORWARD
from nas_altcalc.display import Verbatim as Verbatim  # FORWARD
from nas_altcalc.display import Drawing as Drawing  # FORWARD
from nas_altcalc.display import Block as Block  # FORWARD
from nas_altcalc.display import Displayed as Displayed  # FORWARD

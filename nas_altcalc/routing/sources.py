# ruff: noqa
# fmt: off
from nas_altcalc.routing.rules import Layer as Layer  # FORWARD
from nas_altcalc.routing.rules import LAYERS as LAYERS  # FORWARD
from nas_altcalc.routing.rules import MERGED as MERGED  # FORWARD
from nas_altcalc.routing.rules import State as State  # FORWARD

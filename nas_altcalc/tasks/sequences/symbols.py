# ruff: noqa
# fmt: off
from nas_altcalc.tasks.sequences.pairs import normalised as normalised  # FORWARD
from nas_altcalc.tasks.sequences.pairs import symbols_of as symbols_of  # FORWARD
from nas_altcalc.tasks.sequences.pairs import Alphabet as Alphabet  # FORWARD

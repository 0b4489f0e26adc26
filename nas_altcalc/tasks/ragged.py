# ruff: noqa
# fmt: off
from nas_altcalc.tasks.data_file import Indices as Indices  # FORWARD
from nas_altcalc.tasks.data_file import offsets_of as offsets_of  # FORWARD
from nas_altcalc.tasks.data_file import spans as spans  # FORWARD
from nas_altcalc.tasks.data_file import padded_positions as padded_positions  # FORWARD

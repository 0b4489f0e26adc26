# fmt: off
from nas_altcalc.searching.policy import Progress as Progress  # FORWARD

# fmt: off
from nas_altcalc.searching import search_policy as search_policy  # FORWARD

# ruff: noqa
# fmt: off
from nas_altcalc.space.loading import _FAIR_KEYS as _FAIR_KEYS  # FORWARD
from nas_altcalc.space.loading import _OUTPUT_KEYS as _OUTPUT_KEYS  # FORWARD
from nas_altcalc.space.loading import made_fair as made_fair  # FORWARD
from nas_altcalc.space.loading import open_to_tuning as open_to_tuning  # FORWARD
from nas_altcalc.space.loading import _tuned_by_default as _tuned_by_default  # FORWARD
from nas_altcalc.space.loading import as_written as as_written  # FORWARD
from nas_altcalc.space.loading import _with_search as _with_search  # FORWARD
from nas_altcalc.space.loading import warn_of_tilted_space as warn_of_tilted_space  # FORWARD

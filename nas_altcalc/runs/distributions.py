# fmt: off
from nas_altcalc.runs.candidates import params_of as params_of  # noqa # FORWARD
from nas_altcalc.runs.candidates import point_of as point_of  # FORWARD
from nas_altcalc.runs.candidates import distributions as distributions  # FORWARD

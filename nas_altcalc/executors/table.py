# fmt: off
from nas_altcalc.executors import TableExecutor  # noqa  # FORWARD

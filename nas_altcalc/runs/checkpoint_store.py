# fmt: off
from nas_altcalc.runs.folder import CheckpointStore as CheckpointStore  # FORWARD

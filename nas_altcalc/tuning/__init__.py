"""The Optuna study, the Ray Tune driver and the run folder. Importing this imports neither Ray nor torch."""

from nas_altcalc.tuning.records import Trial
from nas_altcalc.tuning.run_folder import Run, open_run
from nas_altcalc.tuning.searching import Progress

__all__ = ["Progress", "Run", "Trial", "open_run"]

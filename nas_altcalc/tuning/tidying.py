"""Which of the trials' files stay. At the papers' sizes a checkpoint is about 1 GB, and weights are a third of it."""

import shutil
from collections.abc import Mapping
from contextlib import suppress

from nas_altcalc.tuning.jobs import WEIGHTS
from nas_altcalc.tuning.records import Trial, ranked
from nas_altcalc.tuning.run_folder import Run

BEST_KEPT = 3


def tidy_trials(run: Run, trials: Mapping[int, Trial]) -> None:
    """Keep unfinished trials' checkpoints, and the weights of the baselines and the best others.

    It goes by what is on disk, so it also clears what a killed search left.
    """
    present = [trials[number] for number in run.numbers_on_disk() if number in trials]
    rivals = ranked(trial for trial in present if trial.state == "COMPLETE" and not trial.baseline)
    best = {trial.number for trial in rivals[:BEST_KEPT]}
    for trial in present:
        folder = run.trial_folder(trial.number)
        if trial.state == "COMPLETE" and (trial.baseline or trial.number in best):
            for path in folder.iterdir():
                if path.name != WEIGHTS:
                    with suppress(OSError):
                        path.unlink()
        elif trial.finished:
            shutil.rmtree(folder, ignore_errors=True)

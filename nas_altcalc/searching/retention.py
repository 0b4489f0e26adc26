"""Which of a search's files stay. At the papers' sizes a checkpoint is about 1 GB, and weights are a third of it."""

import shutil
from collections.abc import Collection
from contextlib import suppress

from nas_altcalc.runs import Run, Trial
from nas_altcalc.searching.ranking import Ranking

BEST_KEPT = 3


def tidy(run: Run, trials: Collection[Trial], spare: int = 0) -> None:
    """Keep the checkpoints of trainings that may go on, and the weights of the baselines and the best others.

    It goes by what is on disk, so it also clears what a killed search left. Ranking takes a fit, so it waits until
    there are more than `spare` weights too many.
    """
    stored = run.checkpoints.trainings()
    stored -= {trial.candidate.training(seed) for trial in trials if not trial.finished for seed in trial.histories}
    for trial in trials:
        for place, (seed, history) in enumerate(trial.histories.items()):
            training, complete = trial.candidate.training(seed), trial.state == "COMPLETE"
            if training in stored and not (complete and len(history) < trial.candidate.epochs):
                if complete and place == 0 and run.checkpoints.holds(training, len(history)):
                    with suppress(OSError):
                        run.weights(trial.number).parent.mkdir(parents=True, exist_ok=True)
                        run.checkpoints.path(training).replace(run.weights(trial.number))
                run.checkpoints.delete(training)

    folders = {folder.name: folder for folder in run.path.glob("trials/*/")}
    present = [trial for trial in trials if str(trial.number) in folders]
    unwanted = [trial for trial in present if trial.state in ("PRUNED", "FAIL")]
    rivals = {trial.number for trial in present if trial.state == "COMPLETE" and not trial.baseline}
    if len(rivals) > BEST_KEPT + spare:
        unwanted += [trial for trial in Ranking(run, trials).trials if trial.number in rivals][BEST_KEPT:]
    for trial in unwanted:
        shutil.rmtree(folders[str(trial.number)], ignore_errors=True)

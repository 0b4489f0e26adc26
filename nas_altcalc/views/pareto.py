"""The Pareto front: the trials that no other beats on every objective."""

import numpy as np

from nas_altcalc.runs import Run, Trial

_COSTS = {"parameters": "parameters", "decoding_time": "decoding time (ms)"}


def objective_names(run: Run) -> tuple[str, ...]:
    """The score's comes first."""
    return tuple(_COSTS.get(objective, run.metric.title) for objective in run.space.search.objectives)


def pareto_front(run: Run, trials: list[Trial]) -> list[Trial]:
    """Those of `trials` on the front, in their order. Empty where the score is the only objective."""
    objectives = run.space.search.objectives
    rivals = [trial for trial in trials if trial.state == "COMPLETE" and trial.in_space]
    if len(objectives) == 1 or not rivals:
        return []
    signs = [-run.metric.sign] + [1] * (len(objectives) - 1)  # the score comes first
    costs = np.array([trial.values(objectives) for trial in rivals]) * signs
    beaten = [((costs <= own).all(1) & (costs < own).any(1)).any() for own in costs]
    return [trial for trial, lost in zip(rivals, beaten, strict=True) if not lost]

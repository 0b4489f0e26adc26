"""Run folders of format 1, which had no ledger.

A trial's epochs were attributes in the study, and each of `confirm`'s trainings was a file. Both are read where they
lie, as the ledger's first entries. Only checkpoints move, when a command goes on training.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, fields
from itertools import count, takewhile
from pathlib import Path

from optuna.trial import FrozenTrial
from pydantic import BaseModel, ValidationError

from nas_altcalc.messages import InputError
from nas_altcalc.routing import Config
from nas_altcalc.runs.distributions import point_of
from nas_altcalc.runs.ledger import Candidate, Entry
from nas_altcalc.runs.study import OUTSIDE, params_in
from nas_altcalc.runs.trials import Trial
from nas_altcalc.space import Space
from nas_altcalc.training.epoch import Epoch

_UNRECORDED = {field.name: math.nan for field in fields(Epoch) if field.default is MISSING}


class _Confirmed(BaseModel):
    validation: list[float]  # by epoch
    test: list[float] | None = None  # by image
    captions: list[str]


def config_of(trial: FrozenTrial, space: Space) -> Config:
    if OUTSIDE in trial.user_attrs:
        return space.baseline(trial.user_attrs["baseline"])
    return space.config(point_of(space, params_in(trial)))


def holds_epochs(trial: FrozenTrial) -> bool:
    return "epoch 1" in trial.user_attrs


def trial_entries(trial: FrozenTrial, candidate: Candidate) -> Iterator[Entry]:
    epochs = takewhile(bool, (trial.user_attrs.get(f"epoch {epoch}") for epoch in count(1)))
    first = candidate.config.training.seed
    for seed, history in enumerate(zip(*epochs, strict=True), start=first):
        yield {"training": candidate.training(seed), "epochs": history}
    if details := trial.system_attrs.get("nas_altcalc:details"):
        yield {"training": candidate.training(first), "details": details}


def confirm_entries(run: Path) -> Iterator[Entry]:
    for path in run.glob("confirm/trainings/*.json"):
        try:
            result = _Confirmed.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise InputError(f"{path} is damaged. Delete it, and that training is repeated when needed.") from error
        epochs = [_UNRECORDED | {"epoch": n, "score": score} for n, score in enumerate(result.validation, start=1)]
        test = {"test": {"scores": result.test, "samples": result.captions}} if result.test else {}
        yield {"training": path.stem, "epochs": epochs} | test


def trial_checkpoints(run: Path, trials: Iterable[Trial]) -> dict[Path, str]:
    """The training that each file belongs to."""
    named = {
        run / f"trials/{t.number}/seed-{s}.safetensors": t.candidate.training(s) for t in trials for s in t.histories
    }
    return {path: training for path, training in named.items() if path.exists()}


def confirm_checkpoints(run: Path) -> dict[Path, str]:
    """A checkpoint comes after weights alone, and so replaces them."""
    return {path: path.parent.name for path in sorted(run.glob("confirm/checkpoints/*/[sw]*"), reverse=True)}

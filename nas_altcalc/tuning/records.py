"""A trial as this package reads it back from the study."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from optuna.trial import FrozenTrial

from nas_altcalc.training.epoch import Epoch
from nas_altcalc.tuning.jobs import Details, Epochs

DETAILS = "nas_altcalc:details"  # a system attribute, which the dashboard's tables leave out
_STATE_ORDER = ("COMPLETE", "RUNNING", "PRUNED", "WAITING", "FAIL")


def epoch_attribute(epoch: int) -> str:
    return f"epoch {epoch}"


@dataclass(frozen=True)
class Trial:
    number: int
    state: str  # Optuna's name for it
    fingerprint: str
    params: dict[str, Any]  # by dotted key; empty for a baseline outside the space
    parameters: int
    routing: str  # in one line
    baseline: str | None
    in_space: bool
    failure: str | None
    epochs: Epochs
    details: Details | None = None  # as of its latest epoch
    replaces: int | None = None  # the failed trial whose candidate it tries again

    @classmethod
    def of(cls, trial: FrozenTrial) -> "Trial":
        attributes = trial.user_attrs
        epochs: Epochs = []
        while seeds := attributes.get(epoch_attribute(len(epochs) + 1)):
            epochs.append([Epoch(**epoch) for epoch in seeds])
        return cls(
            number=trial.number,
            state=trial.state.name,
            fingerprint=attributes["fingerprint"],
            params=dict(trial.system_attrs["fixed_params"]),
            parameters=attributes["parameters"],
            routing=attributes["routing"],
            baseline=attributes.get("baseline"),
            in_space=not attributes.get("outside the space", False),
            failure=attributes.get("failure"),
            epochs=epochs,
            details=Details(**trial.system_attrs[DETAILS]) if DETAILS in trial.system_attrs else None,
            replaces=attributes.get("replaces"),
        )

    @property
    def finished(self) -> bool:
        return self.state in ("COMPLETE", "PRUNED", "FAIL")

    @cached_property
    def cider(self) -> float | None:
        """The last epoch's validation CIDEr-D, as a mean over seeds."""
        return mean_cider(self.epochs[-1]) if self.epochs and self.state != "FAIL" else None

    @property
    def decoding_ms(self) -> float | None:
        """For one image, in the last epoch."""
        return fmean(seed.decoding_ms for seed in self.epochs[-1]) if self.epochs else None

    def values(self, objectives: Iterable[str]) -> list[float]:
        measured = {"cider": self.cider, "parameters": self.parameters, "decoding_time": self.decoding_ms}
        return [measured[objective] or 0.0 for objective in objectives]

    @cached_property
    def seconds(self) -> float:
        return sum(epoch.seconds for seeds in self.epochs for epoch in seeds)


def mean_cider(seeds: list[Epoch]) -> float:
    return fmean(epoch.cider for epoch in seeds)


def standing(stored: Iterable[FrozenTrial]) -> list[Trial]:
    """A study's trials, without the failures that a later trial has replaced."""
    trials = [Trial.of(trial) for trial in stored]
    replaced = {trial.replaces for trial in trials}
    return [trial for trial in trials if trial.number not in replaced]


def ranked(trials: Iterable[Trial]) -> list[Trial]:
    """Complete trials first, and the best first among those in one state."""
    return sorted(trials, key=lambda trial: (_STATE_ORDER.index(trial.state), -(trial.cider or 0), trial.number))

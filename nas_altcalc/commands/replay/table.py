"""Reading a run's ledger or the CSV of `results --epochs --csv`, and finding a point of the space in it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nas_altcalc.messages import InputError, note
from nas_altcalc.routing import model_key
from nas_altcalc.runs import Candidate, Candidates, Params, Proposal, Run, SpaceCandidates, open_run
from nas_altcalc.runs.csv_tables import Cells, choices_in, number_in, point_in, scored_rows
from nas_altcalc.runs.distributions import point_of
from nas_altcalc.space import Overrides, Point, Space, SpaceSource
from nas_altcalc.space.loading import read_space
from nas_altcalc.space.settings import Search
from nas_altcalc.training.epoch import Epoch

_MEASURES = ("score", "val_loss", "cpu_seconds")
_COLUMNS = ("seed", "epoch", *_MEASURES)
_ADVICE = "Search with `pruner: none` and `seeds` of 2 or more, and give that run or its `results --epochs --csv`."

_Curves = dict[tuple[float, float], list[float]]  # the measures, by seed and epoch
_Measured = tuple[Space, dict[str, _Curves], int]  # the curves by candidate, and the sign that makes more better


@dataclass
class Table:
    """The `Candidates` that were trained, with their measures."""

    search: Search
    candidates: Candidates  # of the whole space
    keys: dict[str, int]  # each candidate's place in the arrays
    score: np.ndarray  # [candidates, seeds, epochs], of which more is better
    val_loss: np.ndarray
    cpu_seconds: np.ndarray
    _proposals: dict[str, Proposal | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.distributions, self.most = self.candidates.distributions, float(len(self.keys))
        self.seeds = self.score.shape[1]
        self.most_seeds: float = self.seeds - 1  # one is always left to judge by
        self.baselines: list[Proposal] = []

    def at(self, params: Mapping[str, Any]) -> Proposal | None:
        """None for a point that cannot exist or was not trained."""
        if (text := repr(params)) not in self._proposals:
            proposal = self.candidates.at(params)
            self._proposals[text] = proposal if proposal and proposal.identity in self.keys else None
        return self._proposals[text]

    def in_order(self) -> Iterator[Proposal]:
        return iter(self._in_order)

    def retuned(self, baseline: Proposal, recipe: Params) -> Proposal | None:
        proposal = self.at(baseline.params | recipe)
        return proposal and proposal._replace(baseline=baseline.baseline)

    @cached_property
    def _in_order(self) -> list[Proposal]:
        return [proposal for proposal in self.candidates.in_order() if proposal.identity in self.keys]

    def attributes(self, candidate: Candidate) -> dict[str, Any]:
        return {"routing": "", "fingerprint": candidate.key, "model": model_key(candidate.config), "parameters": 0}

    def place(self, candidate: Candidate) -> int:
        return self.keys[Proposal(candidate, {}).identity]

    def epochs(self, candidate: Candidate, seed: int) -> list[Epoch]:
        """`seed` is a place along that axis."""
        scores, losses, seconds = (
            part[self.place(candidate), seed].tolist() for part in (self.score, self.val_loss, self.cpu_seconds)
        )
        return [
            Epoch(n + 1, math.nan, losses[n], scores[n], math.nan, math.nan, cost, cost)
            for n, cost in enumerate(seconds)
        ]


def read_table(path: Path, space: SpaceSource | None, overrides: Overrides, encoding: str | None = None) -> Table:
    """From a CSV or a run folder. Without a space, a CSV's choices are its columns, and the rest is at its defaults."""
    if space and path.is_dir():
        note("--space is not read, since a run folder holds its own.")
    loaded, trained, sign = _of_run(open_run(path)) if path.is_dir() else _of_csv(path, space, encoding)
    _require_two(trained, path)
    seeds, epochs = (sorted({key[axis] for curves in trained.values() for key in curves}) for axis in (0, 1))
    if len(seeds) < 2:
        raise InputError(f"{path} has one seed, so none is left to judge a pick by. {_ADVICE}")
    try:
        measured = [[[curves[seed, epoch] for epoch in epochs] for seed in seeds] for curves in trained.values()]
    except KeyError as missing:
        seed, epoch = missing.args[0]
        raise InputError(f"{path}: not every trial has seed {seed:g}, epoch {epoch:g}. All need the same.") from None
    loaded, (score, val_loss, cpu_seconds) = read_space(loaded, overrides), np.moveaxis(np.array(measured), 3, 0)
    keys = {identity: place for place, identity in enumerate(trained)}
    return Table(loaded.search, SpaceCandidates(loaded), keys, sign * score, val_loss, cpu_seconds)


def _require_two(trained: Sized, path: Path) -> None:
    if len(trained) < 2:
        raise InputError(f"{path} has fewer than two complete trials with choices. {_ADVICE}")


def _of_run(run: Run) -> _Measured:
    """A table has no data by which to match sizes, so a candidate goes by its choices as they are written."""
    loaded = read_space(run.space, {"search.match_parameters": "off"})
    trained = {
        _identity(loaded, point_of(run.space, trial.params)): {
            (float(seed), float(epoch.epoch)): [getattr(epoch, measure) for measure in _MEASURES]
            for seed, history in trial.histories.items()
            for epoch in history
        }
        for trial in run.trials()
        if trial.state == "COMPLETE" and trial.in_space
    }
    return loaded, trained, run.metric.sign


def _identity(space: Space, point: Point) -> str:
    return Proposal(Candidate.of(space.config(point)), {}).identity


def _of_csv(path: Path, space: SpaceSource | None, encoding: str | None) -> _Measured:
    trained: dict[Cells, _Curves] = defaultdict(dict)
    rows, sign = scored_rows(path, encoding, [name for name in _COLUMNS if name != "score"], _ADVICE)
    for place, row in rows:
        if (choices := choices_in(row)) and row.get("state", "COMPLETE").upper() == "COMPLETE":
            seed, epoch, *measures = (number_in(row, name, place) for name in _COLUMNS)
            if trained[choices].setdefault((seed, epoch), measures) != measures:
                raise InputError(f"{place}: an earlier row has other scores for these choices, seed and epoch.")
    _require_two(trained, path)
    epochs = {epoch for curves in trained.values() for _, epoch in curves}

    named = read_space(space) if space else None
    columns = dict(next(iter(trained)))
    tuned = {"search.tune": [key for key in (named.search.tune if named else ()) if key in columns]}
    points = [point_in(choices, named) for choices in trained]
    advice = "Name the space file that it was made from with --space."
    try:
        loaded = read_space(space or {"data": "demo", "training.epochs": len(epochs)} | _choices_in(points), tuned)
        by_identity = {_identity(loaded, point): own for point, own in zip(points, trained.values(), strict=True)}
    except (ValueError, KeyError) as error:
        if space is not None and isinstance(error, InputError):
            raise
        reason = str(error).splitlines()[0]
        raise InputError(f"The choices in {path} do not fit the space ({reason}). {advice}") from None
    if len(by_identity) < len(points) or loaded.choices.keys() - points[0].keys():
        raise InputError(f"The choices in {path} do not tell its trials apart. {advice}")
    return loaded, by_identity, sign


def _choices_in(points: list[Point]) -> dict[str, list[Any]]:
    return {key: list({repr(point[key]): point[key] for point in points}.values()) for key in points[0]}

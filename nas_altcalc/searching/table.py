"""A table of finished trainings, from a run or from `results --epochs --csv`, as candidates that can be searched."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sized
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nas_altcalc.messages import InputError, note
from nas_altcalc.routing import model_key
from nas_altcalc.runs import Candidate, Candidates, Params, Run, SpaceCandidates, open_run
from nas_altcalc.runs.candidates import point_of
from nas_altcalc.runs.earlier_results import ChoiceCells, point_in, read_result_rows
from nas_altcalc.space import Overrides, Point, Space, SpaceSource
from nas_altcalc.space.loading import read_space
from nas_altcalc.space.settings import Search
from nas_altcalc.training.records import Epoch

_MEASURES = ("score", "val_loss", "cpu_seconds")
_ADVICE = "Search with `pruner: none` and `seeds` of 2 or more, and give that run or its `results --epochs --csv`."

_Curves = dict[tuple[float, float], list[float]]  # the measures, by seed and epoch
_Measured = tuple[Space, dict[str, _Curves], int]  # the curves by identity, and -1 where a lower score is better


class Table:
    """The `Candidates` that were trained, with their measures as arrays [candidates, seeds, epochs]."""

    def __init__(
        self,
        search: Search,
        candidates: Candidates,
        identities: list[str],
        score: np.ndarray,
        val_loss: np.ndarray,
        cpu_seconds: np.ndarray,
    ) -> None:
        """`candidates` are those of the whole space. More of `score` is better."""
        self.search, self._candidates = search, candidates
        self.rows = {identity: row for row, identity in enumerate(identities)}
        self.score, self.val_loss, self.cpu_seconds = score, val_loss, cpu_seconds
        self.seeds = score.shape[1]
        self.distributions = candidates.distributions
        self.max_count: float = len(identities)
        self.max_seeds: float = self.seeds - 1  # one is always left to judge by
        self.baselines: list[Candidate] = []
        self._by_params: dict[str, Candidate | None] = {}

    def at(self, params: Mapping[str, Any]) -> Candidate | None:
        """Return None for a candidate that was not trained, as for one that cannot exist."""
        text = repr(params)
        if text not in self._by_params:
            candidate = self._candidates.at(params)
            self._by_params[text] = candidate if candidate and candidate.identity in self.rows else None
        return self._by_params[text]

    def retuned(self, baseline: Candidate, recipe: Params) -> Candidate | None:
        candidate = self.at(baseline.params | recipe)
        return candidate and replace(candidate, baseline=baseline.baseline)

    def in_order(self) -> Iterator[Candidate]:
        return iter(self._in_order)

    @cached_property
    def _in_order(self) -> list[Candidate]:
        return [candidate for candidate in self._candidates.in_order() if candidate.identity in self.rows]

    def attributes(self, candidate: Candidate) -> dict[str, Any]:
        return {"routing": "", "fingerprint": candidate.key, "model": model_key(candidate.config), "parameters": 0}

    def epochs(self, candidate: Candidate, seed_index: int) -> list[Epoch]:
        index = self.rows[candidate.identity], seed_index
        measures = zip(self.score[index], self.val_loss[index], self.cpu_seconds[index], strict=True)
        return [
            Epoch(epoch, math.nan, float(loss), float(score), math.nan, math.nan, float(seconds), float(seconds))
            for epoch, (score, loss, seconds) in enumerate(measures, start=1)
        ]


def read_table(path: Path, space: SpaceSource | None, overrides: Overrides, encoding: str | None = None) -> Table:
    """Read a CSV or a run folder. Without a space, a CSV's choices are its columns, and all else is at its default."""
    if space and path.is_dir():
        note("--space is not read, since a run folder holds its own.")
    loaded, trained, sign = _read_run(open_run(path)) if path.is_dir() else _read_csv(path, space, encoding)
    _require_two(trained, path)
    seeds = sorted({seed for curves in trained.values() for seed, _ in curves})
    epochs = sorted({epoch for curves in trained.values() for _, epoch in curves})
    if len(seeds) < 2:
        raise InputError(f"{path} has one seed, so none is left to judge a pick by. {_ADVICE}")
    try:
        measured = [[[curves[seed, epoch] for epoch in epochs] for seed in seeds] for curves in trained.values()]
    except KeyError as missing:
        seed, epoch = missing.args[0]
        raise InputError(f"{path}: not every trial has seed {seed:g}, epoch {epoch:g}. All need the same.") from None
    loaded = read_space(loaded, overrides)
    score, val_loss, cpu_seconds = np.moveaxis(np.array(measured), 3, 0)
    return Table(loaded.search, SpaceCandidates(loaded), list(trained), sign * score, val_loss, cpu_seconds)


def _read_run(run: Run) -> _Measured:
    # A table has no data by which to match sizes, so a candidate goes by its choices as they are written.
    space = read_space(run.space, {"search.match_parameters": "off"})
    trained = {}
    for trial in run.trials():
        if trial.state == "COMPLETE" and trial.in_space:
            trained[_identity(space, point_of(run.space, trial.params))] = {
                (float(seed), float(epoch.epoch)): [getattr(epoch, measure) for measure in _MEASURES]
                for seed, history in trial.histories.items()
                for epoch in history
            }
    return space, trained, run.metric.sign


def _read_csv(path: Path, source: SpaceSource | None, encoding: str | None) -> _Measured:
    trained: dict[ChoiceCells, _Curves] = defaultdict(dict)
    rows, sign = read_result_rows(path, encoding, ["seed", "epoch", "val_loss", "cpu_seconds"], _ADVICE)
    for row in rows:
        if row.choices and row.state == "COMPLETE":
            seed, epoch, *measures = (row.number(column) for column in ("seed", "epoch", *_MEASURES))
            if trained[row.choices].setdefault((seed, epoch), measures) != measures:
                raise InputError(f"{row.location}: an earlier row has other scores for these choices, seed and epoch.")
    _require_two(trained, path)

    given = read_space(source) if source else None
    points = [point_in(choices, given) for choices in trained]
    tuned = [key for key in given.search.tune if key in points[0]] if given else []
    advice = "Name the space file that it was made from with --space."
    try:
        space = read_space(source or _space_of(points, trained), {"search.tune": tuned})
        by_identity = {_identity(space, point): curves for point, curves in zip(points, trained.values(), strict=True)}
    except (ValueError, KeyError) as error:
        if given and isinstance(error, InputError):
            raise
        reason = str(error).splitlines()[0]
        raise InputError(f"The choices in {path} do not fit the space ({reason}). {advice}") from None
    if len(by_identity) < len(points) or space.choices.keys() - points[0].keys():
        raise InputError(f"The choices in {path} do not tell its trials apart. {advice}")
    return space, by_identity, sign


def _space_of(points: list[Point], trained: dict[ChoiceCells, _Curves]) -> dict[str, Any]:
    """Return the settings of a space that lists each column's values."""
    epochs = {epoch for curves in trained.values() for _, epoch in curves}
    choices = {key: list({repr(point[key]): point[key] for point in points}.values()) for key in points[0]}
    return {"data": "demo", "training.epochs": len(epochs)} | choices


def _identity(space: Space, point: Point) -> str:
    return Candidate.of(space.config(point)).identity


def _require_two(trained: Sized, path: Path) -> None:
    if len(trained) < 2:
        raise InputError(f"{path} has fewer than two complete trials with choices. {_ADVICE}")

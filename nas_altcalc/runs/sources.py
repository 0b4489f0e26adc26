"""Earlier results that a run learns from. It keeps a copy of each, so that it reads the same wherever it is moved."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from nas_altcalc.files.text import UTF8_ONLY
from nas_altcalc.messages import InputError
from nas_altcalc.runs.csv_tables import Cells, choices_in, number_in, point_in, scored_rows
from nas_altcalc.runs.trials import STATES, Trial
from nas_altcalc.space import Choice, Options, Point, Space
from nas_altcalc.space.overlay import with_value
from nas_altcalc.space.validation import SEARCHED_SECTIONS

_ADVICE = "`search.start_from` takes a run folder, or what `results --csv` prints, best with --epochs."


class Curve(BaseModel):
    scores: list[float]  # by epoch
    losses: list[float] = []


class Tried(BaseModel):
    settings: dict[str, Any]  # a tree of those that are known
    epochs: int  # of a whole training
    curves: list[Curve]  # by seed


class EarlierResults(BaseModel):
    sign: int
    candidates: list[Tried]

    def compares_a_choice_of(self, space: Space) -> bool:
        points = [space.values_in(tried.settings) for tried in self.candidates]
        return any(
            len({repr(point[key]) for point in points if key in point and _is_known(point[key], choice)}) > 1
            for key, choice in space.choices.items()
        )


def _is_known(value: Any, choice: Choice) -> bool:
    """A number beyond a range counts as that end of it."""
    return value in choice if isinstance(choice, Options) else type(value) in (int, float)


def results_of_trials(trials: Iterable[Trial], sign: int) -> EarlierResults:
    candidates = [
        Tried(
            settings=trial.candidate.config.model_dump(mode="json", include=set(SEARCHED_SECTIONS)),
            epochs=trial.candidate.epochs,
            curves=[
                Curve(scores=[epoch.score for epoch in history], losses=[epoch.val_loss for epoch in history])
                for history in filter(None, trial.histories.values())
            ],
        )
        for trial in trials
        if trial.in_space and trial.score is not None
    ]
    return EarlierResults(sign=sign, candidates=candidates)


def results_in_table(path: Path, space: Space) -> EarlierResults:
    rows, sign = scored_rows(path, UTF8_ONLY, [], _ADVICE)
    measures: dict[Cells, dict[str, dict[float, list[float]]]] = defaultdict(lambda: defaultdict(dict))
    complete = set()
    for place, row in rows:
        if (state := row.get("state", "COMPLETE").upper()) not in STATES:
            raise InputError(f"{place}: `state` is `{state[:40]}`, which is none of {', '.join(STATES)}.")
        # Without --epochs, a stopped trial's score cannot be told from a poor one.
        if (
            (cells := choices_in(row))
            and row["score"]
            and (state == "COMPLETE" or ("epoch" in row and state != "FAIL"))
        ):
            epoch = number_in(row, "epoch", place) if "epoch" in row else 1
            training = f"{row.get('number')} {row.get('seed')}" if "epoch" in row else place
            names = ["score", "val_loss"] if row.get("val_loss") else ["score"]
            measures[cells][training][epoch] = [number_in(row, name, place) for name in names]
            complete |= {cells} if state == "COMPLETE" else set()

    lengths = {cells: max(map(len, trainings.values())) for cells, trainings in measures.items()}
    candidates = [
        Tried(
            settings=_tree(point_in(cells, space)),
            epochs=lengths[cells] if cells in complete else max(lengths.values()),
            curves=[_curve([epochs[epoch] for epoch in sorted(epochs)]) for epochs in trainings.values()],
        )
        for cells, trainings in measures.items()
    ]
    return EarlierResults(sign=sign, candidates=candidates)


def _tree(point: Point) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in point.items():
        tree = with_value(tree, key, value)
    return tree


def _curve(epochs: list[list[float]]) -> Curve:
    scores, *losses = zip(*epochs, strict=False)  # which leaves the losses out unless every epoch has one
    return Curve(scores=list(scores), losses=list(*losses))

"""The record of every look at a run's test split, and which verdict and which trial now stand for the run."""

import hashlib
import json
import os
import shlex
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, ValidationError

from nas_altcalc.files.writing import read_json, write_json
from nas_altcalc.messages import InputError, require_format
from nas_altcalc.routing import Config
from nas_altcalc.routing.wiring import with_fixed_rules
from nas_altcalc.runs import Run, Trial
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.space import Space
from nas_altcalc.verdict.result import Command, Plan, Rung, Verdict, renamed
from nas_altcalc.verdict.upgrade import upgraded_looks

FORMAT_VERSION = 3
_FILE = Path("confirm", "looks.json")
_IF_DAMAGED = (
    "Restore it from a copy, or delete it and ask again. No training is then repeated, "
    "but the looks that it held no longer widen the intervals of later ones."
)


class Look(BaseModel):
    """One reading of the test split."""

    plan: Plan
    time: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    verdict: Verdict | None = None  # None while the test split is being read, or if that was interrupted


class Looks(BaseModel):
    """The content of a run's `confirm/looks.json`."""

    format_version: int = FORMAT_VERSION
    looks: list[Look] = []
    current: int | None = None  # the index of the look that `confirm` gave last
    over_data_sets: list[Look] = []  # the looks at several data sets together, which are counted apart
    current_over_data_sets: int | None = None  # the index among those, if the last `confirm` was over several

    @classmethod
    def of(cls, run: Path) -> Self:
        path = run / _FILE
        if not path.exists():
            return cls()
        try:
            content = read_json(path)
        except InputError as error:
            raise InputError(f"{error} {_IF_DAMAGED}") from error
        require_format(content.get("format_version") if isinstance(content, dict) else None, FORMAT_VERSION, path)
        try:
            return cls.model_validate(upgraded_looks(content) | {"format_version": FORMAT_VERSION})
        except ValidationError as error:
            raise InputError(f"{path} is damaged: {error.errors()[0]['msg']}. {_IF_DAMAGED}") from error

    def save(self, run: Path) -> None:
        write_json(run / _FILE, self.model_dump(mode="json"))

    def number_of(self, plan: Plan) -> int:
        """Return the number, counted from 1, of the look that `plan` repeats, or else of the next look."""
        return _index_in(self.looks, plan) + 1

    def find(self, plan: Plan) -> Look | None:
        """Return the look that `plan` repeats, if any."""
        index = _index_in(self.looks, plan)
        return self.looks[index] if index < len(self.looks) else None

    def record(self, plan: Plan, verdict: Verdict | None) -> None:
        """Add or update the look of `plan`. Give no verdict for a look that is about to be taken."""
        index = _record_in(self.looks, plan, verdict)
        if verdict and plan.command == "confirm":
            self.current, self.current_over_data_sets = index, None

    def number_over_data_sets(self, plan: Plan) -> int:
        """Another choice of data sets is another look, although each of them has been read before."""
        return _index_in(self.over_data_sets, plan) + 1

    def record_over_data_sets(self, plan: Plan, verdict: Verdict) -> None:
        index = _record_in(self.over_data_sets, plan, verdict)
        self.current_over_data_sets = index if plan.command == "confirm" else None

    @property
    def verdict(self) -> Verdict | None:
        """The verdict that stands: the one that `confirm` gave last, with what other looks found of the same winner."""
        if self.current_over_data_sets is not None:
            return self.over_data_sets[self.current_over_data_sets].verdict
        latest = None if self.current is None else self.looks[self.current].verdict
        if latest is None:
            return None
        confirmed = [look.verdict for look in self.looks if look.verdict and look.plan.command == "confirm"]
        return _merged(latest, [verdict for verdict in confirmed if verdict.winner.is_same_as(latest.winner)])

    @property
    def current_plan(self) -> Plan | None:
        return None if self.current is None else self.looks[self.current].plan

    def plans(self, command: Command) -> list[Plan]:
        """Return the plans of this command's looks, the latest first."""
        return [look.plan for look in reversed(self.looks) if look.plan.command == command]

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Return a copy in which each model has its new name. It is for showing, and must not be saved."""
        copy = self.model_copy(deep=True)
        for look in (*copy.looks, *copy.over_data_sets):
            look.plan = look.plan.model_copy(update={"against": renamed(look.plan.against, names)})
            look.verdict = look.verdict.renamed(names) if look.verdict else None
        return copy


def _index_in(looks: Sequence[Look], plan: Plan) -> int:
    """Return the index of the look that `plan` repeats, or else the length of `looks`."""
    for index, look in enumerate(looks):
        if look.plan.key == plan.key and look.plan.tuning == plan.tuning:
            return index
    return len(looks)


def _record_in(looks: list[Look], plan: Plan, verdict: Verdict | None) -> int:
    index = _index_in(looks, plan)
    if index == len(looks):
        looks.append(Look(plan=plan))
    looks[index].plan, looks[index].verdict = plan, verdict
    return index


def _merged(latest: Verdict, same_winner: list[Verdict]) -> Verdict:
    """Add to `latest` the controls of all looks that tested the same trainings of its winner.

    `same_winner` holds those looks' verdicts in order, `latest` among them. Each control keeps the result of the first
    look that tested it, since a later one has no new evidence. A model that was once the reference stays a rival.
    """
    if len(same_winner) == 1 or not latest.winner.candidate:
        return latest
    tested = [
        control.model_copy(update={"look": verdict.look}) for verdict in same_winner for control in verdict.comparisons
    ]
    controls = list(latest.comparisons)
    for control in reversed(tested):
        if not any(control.is_same_as(other) or control.name == other.name for other in controls):
            controls.append(control)
    comparisons = []
    for index, control in enumerate(controls):
        results = [other for other in tested if other.is_same_as(control)]
        role = "rival" if index > 0 and any(result.is_primary for result in results) else control.role
        comparisons.append(results[0].model_copy(update={"name": control.name, "role": role}))
    ladder = list(latest.ladder)
    if ladder:
        ladder[-1] = Rung(winner=ladder[-1].winner, comparisons=comparisons)
    return latest.model_copy(update={"comparisons": comparisons, "ladder": ladder}).concluded()


def settled_config(trial: Trial) -> Config:
    """Return the config that `export` writes and `confirm` retrains. A learned routing is fixed at where it ended."""
    return with_fixed_rules(trial.candidate.config, trial.epochs[-1][0].learned if trial.epochs else None)


def best_trials(ranking: Ranking) -> list[Trial]:
    """Return the search's pick, followed by the best trial of each other model. Refuse a run that has no pick."""
    if not ranking.complete:
        raise InputError(f"{ranking.run.path} has no finished trial. Run `search` on it again to go on.")
    if not ranking.pick:
        raise InputError(
            f"Only baselines from outside the space have finished in {ranking.run.path}. "
            f"Search on with a larger --trials, or export one with --trial {ranking.complete[0].number}."
        )
    return ranking.best_models


def confirmed_winner(ranking: Ranking, looks: Looks) -> Trial | None:
    """Return the trial that the verdict tested, unless the search chose it and the space no longer holds it."""
    verdict, plan = looks.verdict, looks.current_plan
    was_named = plan is not None and not plan.most_finalists
    for trial in ranking.trials:
        if verdict and trial.number == verdict.winner.number and (trial.in_space or was_named):
            return trial
    return None


def chosen_trial(ranking: Ranking, looks: Looks, number: int | None) -> Trial:
    """Return the trial with this number. Without one, return the confirmed winner, or else the search's pick."""
    if number is None:
        return confirmed_winner(ranking, looks) or best_trials(ranking)[0]
    for trial in ranking.trials:
        if trial.number == number:
            return trial
    raise InputError(f"{ranking.run.path} has no trial {number}. `results` lists its {len(ranking.trials)} trials.")


def stale_notes(ranking: Ranking, looks: Looks) -> list[str]:
    """Return a sentence that says why the verdict is out of date, or none if it is not."""
    plan = looks.current_plan
    if plan is None:
        return []
    if plan.space not in (None, space_digest(ranking.run.space)):
        return ["The space has changed since: run `confirm` again."]
    finalists = [trial.number for trial in ranking.best_models[: plan.most_finalists]]
    if plan.most_finalists and finalists != plan.finalist_numbers:
        return ["The search has found other finalists since: run `confirm` again."]
    return []


def space_digest(space: Space) -> str:
    """Hash the models that a space holds and its baselines, but not its budget, its name or the path of its data."""
    tree = space.resolved()
    models = [tree.get(key) for key in ("architecture", "routing", "training", "own_baselines")]
    return digest([*models, space.search.baselines, space.search.match_parameters, tree["search"]["constraints"]])


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


def next_command(run: Run, looks: Looks, verdict: Verdict | None) -> str:
    """Return the command to suggest: `export` if that would write the model that `verdict` recommends."""
    folder = shlex.quote(min(os.path.relpath(run.path), str(run.path), key=len))
    if verdict is None:
        return f"nas-altcalc confirm {folder}"
    if verdict.command == "confirm" or (not run.trials() and verdict.look == len(looks.looks)):
        return f"nas-altcalc export {folder} -o best.yaml"
    return f"nas-altcalc paper {folder}"

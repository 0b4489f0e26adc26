"""The record of every look at a run's test split."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nas_altcalc import migrations
from nas_altcalc.files import read_json, write_json
from nas_altcalc.messages import InputError, require_format
from nas_altcalc.verdict.result import Command, Finalist, Rung, Verdict, renamed

FORMAT_VERSION = 3
_FILE = Path("confirm", "looks.json")


class Plan(BaseModel):
    """All that is fixed before a look."""

    model_config = ConfigDict(frozen=True)

    command: Command = "confirm"
    against: str
    seeds: int
    most_finalists: int = 0  # 0 where the winner was named, and not chosen
    finalists: list[Finalist] = []  # in the search's order
    higher_is_better: bool = True
    candidates: list[str] = []  # the keys of the models that were asked about, before any tuning
    tuning: int | None = None  # trainings for each model at each scale
    final: dict[str, Any] = {}
    rungs: int = 1
    space: str | None = None  # a digest of the space that the winner came from
    models: str | None = None  # a digest of every model and of how it is tuned; None in format 1
    identities: list[str] = []  # the key of each, in the order of the verdict; none before format 3

    @property
    def numbers(self) -> list[int]:
        return [finalist.number for finalist in self.finalists]

    @property
    def placings(self) -> list[int]:
        """The finalists by their means on validation. Fewer failures count first, so that none wins on lucky seeds."""
        sign = 1 if self.higher_is_better else -1
        placed = sorted(self.finalists, key=lambda finalist: (finalist.failed, -sign * fmean(finalist.scores or [0])))
        return [finalist.number for finalist in placed]

    @property
    def winner(self) -> int | None:
        return next(iter(self.placings), None)

    @property
    def title(self) -> str:
        """Of a look, as the command that took it."""
        return self.command + (f" --ladder {self.rungs}" if self.rungs > 1 else " --final" if self.final else "")

    @property
    def question(self) -> tuple[object, ...]:
        """Two looks are one if this and their tuning are the same."""
        models = self.models or (self.against, self.candidates)
        return self.command, self.winner, self.space, models, self.seeds, self.final, self.rungs


class Look(BaseModel):
    plan: Plan
    time: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    verdict: Verdict | None = None  # None while the test split is being read


class Looks(BaseModel):
    format_version: int = FORMAT_VERSION
    looks: list[Look] = []
    current: int | None = None  # the index of the look that `confirm` gave last
    over_data_sets: list[Look] = []  # the questions that were asked of several data sets together
    current_over_data_sets: int | None = None  # the index of the one that `confirm` gave last, if its last was one

    @classmethod
    def of(cls, run: Path) -> Self:
        if not (path := run / _FILE).exists():
            return cls()
        way_on = (
            "Restore it from a copy, or delete it and ask again. No training is then repeated, "
            "but the looks that it held no longer widen the intervals of later ones."
        )
        try:
            content = read_json(path)
        except InputError as error:
            raise InputError(f"{error} {way_on}") from error
        require_format(content.get("format_version") if isinstance(content, dict) else None, FORMAT_VERSION, path)
        try:
            return cls.model_validate(migrations.looks(content) | {"format_version": FORMAT_VERSION})
        except ValidationError as error:
            raise InputError(f"{path} is damaged: {error.errors()[0]['msg']}. {way_on}") from error

    def save(self, run: Path) -> None:
        write_json(run / _FILE, self.model_dump(mode="json"))

    def index_of(self, plan: Plan) -> int:
        """Of the look that `plan` repeats, or else of the next."""
        return _index_in(self.looks, plan)

    def verdict_on(self, plan: Plan) -> Verdict | None:
        index = self.index_of(plan)
        return self.looks[index].verdict if index < len(self.looks) else None

    def recording(self, plan: Plan, verdict: Verdict | None) -> Self:
        """Without a verdict, the look is about to be taken."""
        changes: dict[str, Any] = {"looks": _with_look(self.looks, plan, verdict)}
        if verdict and plan.command == "confirm":
            changes |= {"current": self.index_of(plan), "current_over_data_sets": None}
        return self.model_copy(update=changes)

    def number_over_data_sets(self, plan: Plan) -> int:
        """Another choice of data sets is another look, although each of them has been read before."""
        return _index_in(self.over_data_sets, plan) + 1

    def recording_over_data_sets(self, plan: Plan, verdict: Verdict) -> Self:
        current = _index_in(self.over_data_sets, plan) if plan.command == "confirm" else None
        looks = _with_look(self.over_data_sets, plan, verdict)
        return self.model_copy(update={"over_data_sets": looks, "current_over_data_sets": current})

    @property
    def verdict(self) -> Verdict | None:
        """The one that stands: that which `confirm` gave last, with all that other looks found of its trainings."""
        if self.current_over_data_sets is not None:
            return self.over_data_sets[self.current_over_data_sets].verdict
        if self.current is None or not (verdict := self.looks[self.current].verdict):
            return None
        confirmed = [look.verdict for look in self.looks if look.verdict and look.plan.command == "confirm"]
        return _joined(verdict, [other for other in confirmed if other.winner.is_same_as(verdict.winner)])

    def verdicts(self, data: str) -> dict[str, Verdict]:
        """Those worth showing: the one that stands, the latest ladder, the latest ablation, and every comparison.

        `data` names the data set for those that were stored without.
        """
        named = {"verdict": self.verdict} if self.verdict else {}
        for number, look in enumerate(self.looks, start=1):
            name = {"confirm": "ladder", "ablate": "ablation", "compare": f"comparison-{number}"}[look.plan.command]
            if look.verdict and (look.verdict.ladder or name != "ladder"):
                follows = named.get("verdict") if name == "ablation" else None
                named[name] = look.verdict.model_copy(update={"follows": follows})
        return {name: one.model_copy(update={"data": one.data or data}) for name, one in named.items()}

    def plans(self, command: Command) -> list[Plan]:
        """The latest first."""
        return [look.plan for look in reversed(self.looks) if look.plan.command == command]

    def renamed(self, names: Mapping[str, str]) -> Self:
        """With the models' new names, by their old ones. It is for showing, and not to be saved."""

        def visit(look: Look) -> Look:
            finalists = [one.model_copy(update={"name": renamed(one.title, names)}) for one in look.plan.finalists]
            plan = look.plan.model_copy(update={"against": renamed(look.plan.against, names), "finalists": finalists})
            return Look(plan=plan, time=look.time, verdict=look.verdict.renamed(names) if look.verdict else None)

        looks = {"looks": [*map(visit, self.looks)], "over_data_sets": [*map(visit, self.over_data_sets)]}
        return self.model_copy(update=looks)


def _index_in(looks: list[Look], plan: Plan) -> int:
    questions = [(look.plan.question, look.plan.tuning) for look in looks]
    return [*questions, (plan.question, plan.tuning)].index((plan.question, plan.tuning))


def _with_look(looks: list[Look], plan: Plan, verdict: Verdict | None) -> list[Look]:
    index = _index_in(looks, plan)
    times = {"time": looks[index].time} if index < len(looks) else {}
    return [*looks[:index], Look(plan=plan, verdict=verdict, **times), *looks[index + 1 :]]


def _joined(verdict: Verdict, alike: list[Verdict]) -> Verdict:
    """`alike` tested the same trainings of the winner, and are in the order of their looks, with `verdict` among them.

    Each control keeps the result of the first look that tested its trainings, since a later one has no new evidence.
    Whatever was once the reference stays a rival.
    """
    if len(alike) == 1 or not verdict.winner.candidate:
        return verdict
    tested = [control.model_copy(update={"look": one.look}) for one in alike for control in one.comparisons]
    controls = list(verdict.comparisons)
    for control in reversed(tested):
        if not any(control.is_same_as(other) or control.name == other.name for other in controls):
            controls.append(control)
    comparisons = []
    for control in controls:
        same = [other for other in tested if other.is_same_as(control)]
        was_asked_for = control is not controls[0] and any(other.is_primary for other in same)
        role = "rival" if was_asked_for else control.role
        comparisons.append(same[0].model_copy(update={"name": control.name, "role": role}))
    ladder = [*verdict.ladder[:-1], *(Rung(winner=top.winner, comparisons=comparisons) for top in verdict.ladder[-1:])]
    return verdict.model_copy(update={"comparisons": comparisons, "ladder": ladder}).concluded()

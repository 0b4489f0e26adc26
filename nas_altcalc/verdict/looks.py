"""The record of every look at a run's test split."""

from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nas_altcalc import migrations
from nas_altcalc.errors import InputError, require_format
from nas_altcalc.files import read_json, write_json
from nas_altcalc.verdict.result import Finalist, Verdict

FORMAT_VERSION = 2
_FILE = Path("confirm", "looks.json")

Command = Literal["confirm", "compare", "ablate"]


class Plan(BaseModel):
    """All that is fixed before a look."""

    model_config = ConfigDict(frozen=True)

    command: Command = "confirm"
    against: str
    seeds: int
    most_finalists: int = 0
    finalists: list[Finalist] = []  # in the search's order
    higher_is_better: bool = True
    candidates: list[str] = []  # the keys of the models that were asked about, before any tuning
    tuning: int | None = None  # trainings for each model at each scale
    final: dict[str, Any] = {}
    rungs: int = 1
    space: str | None = None  # a digest of the space that the winner came from
    models: str | None = None  # a digest of every model and of how it is tuned; None in format 1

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
    current: int | None = None  # the place of the look whose verdict stands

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

    def place_of(self, plan: Plan) -> int:
        """Of the look that `plan` repeats, or else of the next."""
        same = (look.plan.question == plan.question and look.plan.tuning == plan.tuning for look in self.looks)
        return next((place for place, is_same in enumerate(same) if is_same), len(self.looks))

    def verdict_on(self, plan: Plan) -> Verdict | None:
        return self.looks[place].verdict if (place := self.place_of(plan)) < len(self.looks) else None

    def recording(self, plan: Plan, verdict: Verdict | None) -> Self:
        """Without a verdict, the look is about to be taken."""
        place = self.place_of(plan)
        times = {"time": self.looks[place].time} if place < len(self.looks) else {}
        looks = [*self.looks[:place], Look(plan=plan, verdict=verdict, **times), *self.looks[place + 1 :]]
        current = place if verdict and plan.command == "confirm" else self.current
        return self.model_copy(update={"looks": looks, "current": current})

    @property
    def verdict(self) -> Verdict | None:
        """The one that `confirm` gave last."""
        return None if self.current is None else self.looks[self.current].verdict

    def verdicts(self, data: str) -> dict[str, Verdict]:
        """Those worth showing: the one that stands, the latest ladder, the latest ablation, and every comparison.

        `data` names the data set for those that were stored without.
        """
        named = {"verdict": self.verdict} if self.verdict else {}
        for number, look in enumerate(self.looks, start=1):
            name = {"confirm": "ladder", "ablate": "ablation", "compare": f"comparison-{number}"}[look.plan.command]
            if look.verdict and (look.verdict.ladder or name != "ladder"):
                named[name] = look.verdict
        return {name: one.model_copy(update={"data": one.data or data}) for name, one in named.items()}

    def plans(self, command: Command) -> list[Plan]:
        """The latest first."""
        return [look.plan for look in reversed(self.looks) if look.plan.command == command]

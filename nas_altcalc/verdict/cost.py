"""What a design has still to train, told before it starts."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, median, variance
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from nas_altcalc.display import COUNT, TEXT, Block, Displayed, PrintedTable, dataframe, decimals_for, number_text
from nas_altcalc.routing import Config, count_parameters
from nas_altcalc.runs import Run
from nas_altcalc.training.schedules import steps_per_epoch
from nas_altcalc.verdict.design import Design
from nas_altcalc.verdict.judge import TOP_SHARE
from nas_altcalc.verdict.result import PRIMARY
from nas_altcalc.verdict.stages import still_to_train
from nas_altcalc.verdict.statistics import Difference, look_level
from nas_altcalc.verdict.trainings import Stage, Trainings
from nas_altcalc.verdict.words import confidence_text

if TYPE_CHECKING:
    from pandas import DataFrame

# A look is weak if the least lead it finds is this many standard deviations of one training, or this share of a score.
_USUAL_LUCK = 0.2  # of tuning, in variances of a seed, before there are scores to estimate it from
_WEAK_IN_DEVIATIONS, _WEAK_SHARE = 5, 0.2


class Cost(BaseModel, Displayed):
    """It is an estimate where earlier stages decide what later ones train."""

    trainings: int
    epochs: int
    steps: int
    seconds: float | None  # summed over the trainings; None if the run has timed nothing yet
    stages: dict[str, int]  # the epochs of each
    look: int
    is_new_look: bool
    warning: str | None = None  # that the look is too weak to show much

    @classmethod
    def of_all(cls, costs: Sequence["Cost"]) -> "Cost":
        totals = {name: sum(getattr(cost, name) for cost in costs) for name in ("trainings", "epochs", "steps")}
        times = [cost.seconds for cost in costs]
        return cls(
            **totals,
            seconds=None if None in times else sum(filter(None, times)),
            stages=sum((Counter(cost.stages) for cost in costs), Counter()),
            look=max(cost.look for cost in costs),
            is_new_look=any(cost.is_new_look for cost in costs),
            warning=next((cost.warning for cost in costs if cost.warning), None),
        )

    @property
    def sentence(self) -> str:
        look = f"It takes look {self.look} at the test split." if self.is_new_look else f"This is look {self.look}."
        if not self.trainings:
            return f"Nothing is left to train. {look}"
        time = "" if self.seconds is None else f", or roughly {_duration(self.seconds)} one after another"
        amount = f"{self.trainings:,} trainings, with {self.epochs:,} epochs and {self.steps:,} steps in all"
        return f"To train: about {amount}{time}. {look}"

    def table(self) -> PrintedTable:
        return PrintedTable.of({"stage": TEXT, "epochs": COUNT}, self.stages.items())

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def to_dataframe(self) -> "DataFrame":
        return dataframe(self.table().records())

    def blocks(self) -> Iterable[Block | None]:
        return [self.sentence, self.warning, self.table() if self.stages else None]


def cost_of(run: Run, stages: Iterable[Stage], examples: Callable[[], int], look: int, is_new_look: bool) -> Cost:
    """Time is taken to grow with parameters times examples. `examples` gives the size of the training split."""
    configs: dict[str, Config] = {}  # these three are by training
    reached: dict[str, int] = {}
    epochs: Counter[str] = Counter()
    by_stage: Counter[str] = Counter()

    def done(training: str) -> int:
        return reached.get(training, len(run.ledger.epochs(training)))

    for stage in stages:
        for source, target in stage.branches:
            if done(target.training) < done(source.training) == source.until:
                reached[target.training] = source.until
        for asked in stage.requests:
            configs[training := asked.training] = asked.config
            if request := still_to_train(run, asked, stage.for_test):
                start = reached.get(training, 0) if request.again else done(training)
                if start < request.until:
                    epochs[training] += request.until - start
                    by_stage[stage.title] += request.until - start
                    reached[training] = request.until

    def steps(config: Config) -> int:
        return steps_per_epoch(examples(), config.training)

    def work(config: Config) -> int:
        return steps(config) * config.training.batch_size * count_parameters(config, run.data_sizes)

    trials = run.trials() if epochs else []
    configs |= {t.candidate.training(seed): t.candidate.config for t in trials[:20] for seed in t.histories}
    timed = [(run.ledger.epochs(training), config) for training, config in configs.items() if epochs]
    rates = [past[-1].seconds / work(config) for past, config in timed if past and past[-1].seconds > 0]
    total = sum(count * work(configs[training]) for training, count in epochs.items())
    return Cost(
        trainings=len(epochs),
        epochs=epochs.total(),
        steps=sum(count * steps(configs[training]) for training, count in epochs.items()),
        seconds=total * median(rates) if rates else None if epochs else 0,
        stages=by_stage,
        look=look,
        is_new_look=is_new_look,
    )


def weakness(design: Design, trainings: Trainings, look: int) -> str | None:
    """A warning, if the look could find only a lead that is too large to expect. Validation scores give the spread."""
    plan, top = design.question.plan, design.rungs[-1]
    level = look_level(look) * (TOP_SHARE if plan.rungs > 1 else 1) / sum(row.model.role in PRIMARY for row in top)

    def deviations(seeds: int) -> float:
        luck = _USUAL_LUCK if plan.tuning else 0.0
        return Difference(0, (1, 1), (seeds, seeds), 0, 1, (luck, luck)).detectable(level, seeds)

    repeated = [trainings.validation(row.requests) for row in top]
    repeated += [] if plan.final else [finalist.scores for finalist in plan.finalists]
    repeated = [scores for scores in repeated if len(scores) > 1]
    spread = math.sqrt(fmean(map(variance, repeated))) if repeated else 0
    now, with_more = deviations(plan.seeds), deviations(2 * plan.seeds)
    if now < _WEAK_IN_DEVIATIONS and not (spread and now * spread > _WEAK_SHARE * abs(fmean(map(fmean, repeated)))):
        return None
    unit = trainings.run.metric.name if spread else "times the spread between seeds"
    leads = [(spread or 1) * now, (spread or 1) * with_more]
    least, then = (number_text(lead, max(decimals_for(leads) - 1, 0)) for lead in leads)
    return (
        f"This look is too weak to show much: with {plan.seeds} seeds at {confidence_text(1 - level)} confidence, it "
        f"needs a lead of about {least} {unit}. With --seeds {2 * plan.seeds} it would need {then}. "
        "Stopping now spends no look."
    )


def _duration(seconds: float) -> str:
    unit, length = ("hours", 3600) if seconds > 2 * 3600 else ("minutes", 60) if seconds > 120 else ("seconds", 1)
    return f"{max(round(seconds / length), 2):,} {unit}"

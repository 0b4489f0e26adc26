"""What a design has still to train, and a warning if its look would be too weak. Both are told before it starts."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, median, variance
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from nas_altcalc.display import (
    COUNT,
    TEXT,
    Block,
    Displayed,
    PrintedTable,
    dataframe,
    decimals_for,
    duration,
    number_text,
)
from nas_altcalc.routing import Config, count_parameters
from nas_altcalc.runs import Run
from nas_altcalc.training.schedules import steps_per_epoch
from nas_altcalc.verdict.design import Design
from nas_altcalc.verdict.judge import TOP_SHARE
from nas_altcalc.verdict.result import PRIMARY
from nas_altcalc.verdict.statistics import Difference, look_level
from nas_altcalc.verdict.trainings import Stage, Trainings, still_to_train
from nas_altcalc.verdict.words import confidence_text

if TYPE_CHECKING:
    from pandas import DataFrame

_TIMED_TRIALS = 20  # the search's trials by whose speed the time is estimated
_USUAL_LUCK = 0.2  # of tuning, in variances of a seed, before there are scores to estimate it from
# A look is weak if the least lead it finds is this many standard deviations of one training, or this share of a score.
_WEAK_IN_DEVIATIONS, _WEAK_SHARE = 5, 0.2


class Cost(BaseModel, Displayed):
    """What a dry run returns. It is an estimate, since earlier stages decide what later ones train."""

    trainings: int
    epochs: int
    steps: int
    seconds: float | None  # summed over the trainings; None if the run has timed nothing yet
    stages: dict[str, int]  # the epochs of each stage, by its title
    look: int
    is_new_look: bool
    warning: str | None = None  # that the look is too weak to show much

    @classmethod
    def of_all(cls, costs: Sequence["Cost"]) -> "Cost":
        """Add up the costs on several data sets."""
        times = [cost.seconds for cost in costs]
        return cls(
            trainings=sum(cost.trainings for cost in costs),
            epochs=sum(cost.epochs for cost in costs),
            steps=sum(cost.steps for cost in costs),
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
        time = "" if self.seconds is None else f", or roughly {duration(self.seconds)} one after another"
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
    """Add up what `stages` have left to train. `examples` opens the data, and counts its training examples."""
    configs: dict[str, Config] = {}  # by training
    reached: dict[str, int] = {}  # the epochs that a training will have after the stages so far
    by_training: Counter[str] = Counter()  # these two count the epochs to be trained
    by_stage: Counter[str] = Counter()

    def epochs_done(training: str) -> int:
        return reached.get(training, len(run.ledger.epochs(training)))

    for stage in stages:
        for source, target in stage.branches:
            if epochs_done(target.training) < epochs_done(source.training) == source.until:
                reached[target.training] = source.until
        for asked in stage.requests:
            training = asked.training
            configs[training] = asked.config
            request = still_to_train(run, asked, stage.for_test)
            if request is None:
                continue
            start = reached.get(training, 0) if request.again else epochs_done(training)
            if start < request.until:
                by_training[training] += request.until - start
                by_stage[stage.title] += request.until - start
                reached[training] = request.until

    steps = sum(epochs * steps_per_epoch(examples(), configs[name].training) for name, epochs in by_training.items())
    return Cost(
        trainings=len(by_training),
        epochs=by_training.total(),
        steps=steps,
        seconds=_seconds(run, by_training, configs, examples()) if by_training else 0,
        stages=by_stage,
        look=look,
        is_new_look=is_new_look,
    )


def _seconds(run: Run, epochs: Counter[str], configs: dict[str, Config], examples: int) -> float | None:
    """Estimate the time of these epochs from earlier ones, taking it to grow with parameters times examples."""

    def work(config: Config) -> int:
        seen = steps_per_epoch(examples, config.training) * config.training.batch_size
        return seen * count_parameters(config, run.data_sizes)

    trials = run.trials()[:_TIMED_TRIALS]
    searched = {trial.candidate.training(seed): trial.candidate.config for trial in trials for seed in trial.histories}
    rates = []
    for training, config in (configs | searched).items():
        history = run.ledger.epochs(training)
        if history and history[-1].seconds > 0:
            rates.append(history[-1].seconds / work(config))
    if not rates:
        return None
    return sum(count * work(configs[training]) for training, count in epochs.items()) * median(rates)


def weak_look_warning(design: Design, trainings: Trainings, look: int) -> str | None:
    """Return a warning if the look could find only a lead that is too large to expect."""
    plan, top = design.question.plan, design.rungs[-1]
    share = TOP_SHARE if plan.rungs > 1 else 1
    level = look_level(look) * share / sum(tuned.model.role in PRIMARY for tuned in top)

    def least_lead(seeds: int) -> float:
        """Return it in standard deviations of one training."""
        luck = _USUAL_LUCK if plan.tuning else 0.0
        return Difference(0, (1, 1), (seeds, seeds), 0, 1, (luck, luck)).detectable(level, seeds)

    # That deviation is estimated from the validation scores of the models that have several seeds so far.
    by_model = [trainings.validation(tuned.requests) for tuned in top]
    if not plan.final:
        by_model += [finalist.scores for finalist in plan.finalists]
    by_model = [scores for scores in by_model if len(scores) > 1]
    deviation = math.sqrt(fmean(map(variance, by_model))) if by_model else 0

    leads, unit = [least_lead(plan.seeds), least_lead(2 * plan.seeds)], "times the spread between seeds"
    is_weak = leads[0] >= _WEAK_IN_DEVIATIONS
    if deviation:
        leads, unit = [deviation * lead for lead in leads], trainings.run.metric.name
        is_weak = is_weak or leads[0] > _WEAK_SHARE * abs(fmean(map(fmean, by_model)))
    if not is_weak:
        return None
    now, with_more = (number_text(lead, max(decimals_for(leads) - 1, 0)) for lead in leads)
    return (
        f"This look is too weak to show much: with {plan.seeds} seeds at {confidence_text(1 - level)} confidence, it "
        f"needs a lead of about {now} {unit}. With --seeds {2 * plan.seeds} it would need {with_more}. "
        "Stopping now spends no look."
    )

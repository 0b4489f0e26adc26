"""From a question to its trainings. A design is made anew from what is known, so it also tells a dry run's cost."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from nas_altcalc.errors import InputError
from nas_altcalc.routing import Config
from nas_altcalc.runs import Candidate, Request
from nas_altcalc.space import load_config
from nas_altcalc.verdict.compute import Compute
from nas_altcalc.verdict.looks import Plan
from nas_altcalc.verdict.models import Model, changed, sized_like
from nas_altcalc.verdict.questions import Question
from nas_altcalc.verdict.scales import at_scale, sharing_epochs, steps_per_epoch
from nas_altcalc.verdict.trainings import Stage, Trainings
from nas_altcalc.verdict.tuning import tune

MORE_COMPUTE = 1.1  # a winner that takes this many times the reference's operations gets a control of equal compute


@dataclass(frozen=True)
class TunedModel:
    """A model at one scale, with its recipe chosen."""

    model: Model
    tuning: Sequence[Sequence[Request]]  # by round
    requests: Sequence[Request]  # to be tested, one for each seed

    @property
    def config(self) -> Config:
        return self.requests[0].candidate.config


@dataclass(frozen=True)
class Design:
    question: Question
    rungs: Sequence[Sequence[TunedModel]]  # the smallest scale first; on each, the rows of the question's models

    @property
    def rows(self) -> list[TunedModel]:
        return [row for rung in self.rungs for row in rung]

    def stages(self) -> Iterator[Stage]:
        yield from self.question.stages
        for rounds in zip_longest(*(row.tuning for row in self.rows), fillvalue=()):
            # A control of equal compute shares the reference's tuning, which goes by the reference's name.
            named = [
                (row, asked) for row, asked in zip(self.rows, rounds, strict=True) if row.model.role != "equal_time"
            ]
            yield Stage("Tuning every model", {request: row.model.name for row, asked in named for request in asked})
        tested = {request: row.model.name for row in self.rows for request in row.requests}
        yield from sharing_epochs(Stage("Training the models to be tested", tested, for_test=True))


def design(question: Question, trainings: Trainings, compute: Compute) -> Design:
    plan, winner = question.plan, question.models[0].config
    for model in question.models if plan.final else ():
        load_config(model.config, plan.final)  # refuses sizes that a model cannot take
    shares = [1.0] if plan.rungs == 1 else [rung / (plan.rungs - 1) for rung in range(plan.rungs)]
    # Not the seeds that chose the winner or a recipe, whose luck would carry over. They are the same at every scale.
    seeds = [[trainings.fresh(model.config, "test", n).seed for n in range(plan.seeds)] for model in question.models]
    scales = [
        [at_scale(model, winner, plan.final, share, compute.examples) for model in question.models] for share in shares
    ]
    if (distinct := len({Candidate.of(models[0].config) for models in scales})) < plan.rungs:
        raise InputError(
            f"--ladder {plan.rungs}: the `final` settings are so near the search's that only {distinct} of the rungs "
            "differ. Give fewer, or raise the top, as with --set training.epochs=30."
        )
    return Design(question, [_rung(plan, models, seeds, trainings, compute) for models in scales])


def _rung(
    plan: Plan, models: list[Model], seeds: list[list[int]], trainings: Trainings, compute: Compute
) -> list[TunedModel]:
    rows = []
    for model, its_seeds in zip(models, seeds, strict=True):
        if model.matched:
            model = replace(model, config=sized_like(model.config, models[0].config, trainings.run.data_sizes))
        config, rounds = tune(model, plan.tuning or 0, trainings)
        rows.append(TunedModel(model, rounds, _requests(config, its_seeds)))
    winner, reference, *_ = rows
    ratio = compute.operations(winner.config) / compute.operations(reference.config)
    if plan.command != "ablate" and ratio >= MORE_COMPUTE:
        # Longer epochs stretch any schedule evenly.
        steps = math.ceil(ratio * steps_per_epoch(reference.config, compute.examples))
        longer = changed(reference.config, {"training.steps_per_epoch": steps})
        model = replace(reference.model, name=f"{reference.model.name}, equal compute", role="equal_time")
        rows.append(TunedModel(model, reference.tuning, _requests(longer, seeds[1])))
    return rows


def _requests(config: Config, seeds: list[int]) -> list[Request]:
    candidate = Candidate.of(config)
    return [Request(candidate, seed, candidate.epochs) for seed in seeds]

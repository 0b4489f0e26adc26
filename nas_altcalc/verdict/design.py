"""From a question to its trainings, at each scale from the search's up to the `final` settings.

A design is made anew from what is known, so it also tells a dry run's cost.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from nas_altcalc.messages import InputError
from nas_altcalc.routing import Config, model_key
from nas_altcalc.routing.config import SIZES
from nas_altcalc.routing.parts import parts_of
from nas_altcalc.runs import Candidate, Request
from nas_altcalc.space import Point, load_config
from nas_altcalc.space.overlay import overlay, writes
from nas_altcalc.space.recipes import DECAY, DECAYS, DROPOUT, RATE, least_decay
from nas_altcalc.training.schedules import shared_epochs, steps_per_epoch
from nas_altcalc.training.task import Task, fixed_subset
from nas_altcalc.verdict.looks import Plan
from nas_altcalc.verdict.models import Model, changed, sized_like
from nas_altcalc.verdict.questions import Question
from nas_altcalc.verdict.result import RIVALS
from nas_altcalc.verdict.statistics import MORE_COMPUTE
from nas_altcalc.verdict.trainings import Branch, Stage, Trainings
from nas_altcalc.verdict.tuning import tune

_MORE_DROPOUT = 0.2
_COUNTED_EXAMPLES = 16
_WITH_BACKWARD = 3  # the backward pass makes two products for each of the forward pass


@dataclass(frozen=True)
class Compute:
    """What a training costs, in operations. Unlike its time, that is the same on every machine and in every run."""

    task: Task
    _per_example: dict[tuple[str, int | str], float] = field(default_factory=dict)

    @property
    def examples(self) -> int:
        return self.task.sizes["train"]

    def operations(self, config: Config) -> int:
        """The floating-point operations of a whole training's matrix products, without its validations."""
        training = config.training
        if (key := (model_key(config), training.max_words)) not in self._per_example:
            self._per_example[key] = self._count(config)
        seen = (
            training.all_epochs
            * steps_per_epoch(self.examples, config.training)
            * min(training.batch_size, self.examples)
        )
        return round(_WITH_BACKWARD * self._per_example[key] * seen)

    def _count(self, config: Config) -> float:
        self.task.check([config])
        examples = fixed_subset(self.task, "train", _COUNTED_EXAMPLES)
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            model = self.task.empty_model(changed(config, {"training.backend": "plain"})).eval()
            batch = next(self.task.batches(model, [examples]))
            with FlopCounterMode(display=False) as counter:
                batch.loss(model, 0.0)
        return counter.get_total_flops() / len(examples)


@dataclass(frozen=True)
class TunedModel:
    """A model at one scale, with its recipe chosen."""

    model: Model
    tuning: Sequence[Request]
    requests: Sequence[Request]  # to be tested, one for each seed
    luck: float  # the variance that the choice of its recipe adds to its score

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
        # A control of equal compute shares its rival's tuning, which goes by the rival's name.
        tuned = [row for row in self.rows if row.model.role != "equal_time"]
        yield Stage("Tuning every model", {request: row.model.name for row in tuned for request in row.tuning})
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
        tuned = tune(model, plan.tuning or 0, trainings)
        requests = _requests(tuned.config, its_seeds)
        rows.append(TunedModel(model, tuned.requests, requests, tuned.luck(requests, trainings)))
    for rival, its_seeds in zip(list(rows), seeds, strict=True):
        ratio = compute.operations(rows[0].config) / compute.operations(rival.config)
        if rival.model.role in RIVALS and ratio >= MORE_COMPUTE:
            # Longer epochs stretch any schedule evenly.
            steps = math.ceil(ratio * steps_per_epoch(compute.examples, rival.config.training))
            longer = changed(rival.config, {"training.steps_per_epoch": steps})
            model = replace(rival.model, name=f"{rival.model.name}, equal compute", role="equal_time")
            rows.append(TunedModel(model, rival.tuning, _requests(longer, its_seeds), rival.luck))
    return rows


def _requests(config: Config, seeds: list[int]) -> list[Request]:
    candidate = Candidate.of(config)
    return [Request(candidate, seed, candidate.epochs) for seed in seeds]


def scaled(config: Config, final: dict[str, Any], share: float, examples: int) -> Config:
    """`share` of the way to `final`. Sizes, steps and the rate move by equal factors, and dropout by equal amounts.

    All other settings are those of `final` on every rung but the lowest.
    """
    if share == 0 or not final:
        return config
    top = Config.model_validate(overlay(config.model_dump(mode="json"), final))
    if share == 1:
        return top

    def between(low: float, high: float) -> float:
        return low * (high / low) ** share

    point: Point = {}
    for size in SIZES:
        unit = (size == "hidden_size" and parts_of(top.architecture).attention_heads) or 1
        width = between(getattr(config.architecture, size), getattr(top.architecture, size))
        point[f"architecture.{size}"] = unit * round(width / unit)
    low, high = config.training, top.training
    point["training.epochs"] = round(between(low.epochs, high.epochs))
    point["training.batch_size"] = round(between(low.batch_size, high.batch_size))
    if low.steps_per_epoch != high.steps_per_epoch:
        steps = between(steps_per_epoch(examples, config.training), steps_per_epoch(examples, top.training))
        point["training.steps_per_epoch"] = round(steps)
    if low.learning_rate != high.learning_rate:
        point["training.learning_rate"] = float(f"{between(low.learning_rate, high.learning_rate):.3g}")
    if low.dropout != high.dropout:
        point["training.dropout"] = round(low.dropout + share * (high.dropout - low.dropout), 3)
    return changed(top, point)


def at_scale(model: Model, winner: Config, final: dict[str, Any], share: float, examples: int) -> Model:
    """A key that `final` writes is no longer tuned. The rate moves as the winner's does, and so alike for all."""
    if share == 0 or not final:
        return model
    config = scaled(model.config, final, share, examples)
    ranges = {key: values for key, values in model.ranges.items() if not writes(final, key)}
    start = {key: value for key, value in model.second_start.items() if key in ranges}
    if model.built_in_rates and RATE in ranges:
        factor = model.built_in_rates.rate_factor(winner, scaled(winner, final, share, examples))
        config = changed(config, {RATE: factor * config.training.learning_rate})
        ranges[RATE] = tuple(factor * rate for rate in ranges[RATE])
        start |= {RATE: factor * start[RATE]} if RATE in start else {}
    if ranges.get(DECAY) == DECAYS:
        config = changed(config, {DECAY: max(config.training.weight_decay, least_decay(config))})
        if DECAY in start:
            start[DECAY] = max(start[DECAY], least_decay(config))
    if DROPOUT in ranges:  # a longer or larger training overfits more, so this is the key that moves most
        start[DROPOUT] = min(ranges[DROPOUT], key=lambda rate: abs(rate - config.training.dropout - _MORE_DROPOUT))
    return replace(model, config=config, ranges=ranges, second_start=start, order=(DROPOUT, *model.order))


def sharing_epochs(stage: Stage) -> Iterator[Stage]:
    """`stage`, after stages that train only once the epochs which trainings of several lengths have in common.

    Each pauses before its cool-down, and the next longer one goes on from a copy of its checkpoint.
    """
    families = defaultdict(list)
    for request in sorted(stage.requests, key=lambda request: request.candidate.config.training.epochs):
        if _paused(request).until:
            endless = Candidate.of(changed(request.config, {"training.epochs": 1, "training.self_critical": None}))
            families[endless.training(request.seed)].append(request)
    steps = defaultdict(list)
    for family in families.values():
        for step, pair in enumerate(pairwise(family)):
            steps[step].append(pair)
    branches: list[Branch] = []
    for pairs in steps.values():
        paused = {_paused(shorter): stage.requests[shorter] for shorter, _ in pairs}
        yield Stage("Training the epochs that rungs share", paused, for_test=True, branches=branches)
        branches = [Branch(_paused(shorter), longer) for shorter, longer in pairs]
    yield stage._replace(branches=branches)


def _paused(request: Request) -> Request:
    training = request.config.training  # the checkpoint after a last epoch has no optimiser
    return replace(request, until=min(shared_epochs(training), training.epochs - 1))

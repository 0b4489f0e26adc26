"""From a question to its trainings: each model is tuned and then tested, at each scale up to the `final` settings.

A design is made anew from the scores that are known so far, so it also tells the cost of a dry run.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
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
from nas_altcalc.space.recipes import DECAY, DECAYS, DROPOUT, RATE
from nas_altcalc.training.schedules import shared_epochs, steps_per_epoch
from nas_altcalc.training.task import Task, fixed_subset
from nas_altcalc.verdict.models import Model, changed, moved_recipe, sized_like, values_at
from nas_altcalc.verdict.questions import Question
from nas_altcalc.verdict.result import RIVALS
from nas_altcalc.verdict.statistics import MORE_COMPUTE
from nas_altcalc.verdict.trainings import Branch, Stage, Trainings
from nas_altcalc.verdict.tuning import tune

_EXTRA_DROPOUT = 0.2  # in the second recipe that is tried at a larger scale
_COUNTED_EXAMPLES = 16
_WITH_BACKWARD = 3  # the backward pass makes two products for each of the forward pass


class FlopCounter:
    """Counts what a training costs. Unlike its time, that is the same on every machine and in every run."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._per_example: dict[tuple[str, int | str], float] = {}
        self.examples = task.sizes["train"]

    def operations(self, config: Config) -> int:
        """Return the floating-point operations of a whole training's matrix products, without its validations."""
        training = config.training
        key = model_key(config), training.max_words
        if key not in self._per_example:
            self._per_example[key] = self._count_forward(config)
        steps = training.all_epochs * steps_per_epoch(self.examples, training)
        examples_seen = steps * min(training.batch_size, self.examples)
        return round(_WITH_BACKWARD * self._per_example[key] * examples_seen)

    def _count_forward(self, config: Config) -> float:
        self._task.check([config])
        examples = fixed_subset(self._task, "train", _COUNTED_EXAMPLES)
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            model = self._task.empty_model(changed(config, {"training.backend": "plain"})).eval()
            batch = next(self._task.batches(model, [examples]))
            with FlopCounterMode(display=False) as counter:
                batch.loss(model, 0.0)
        return counter.get_total_flops() / len(examples)


@dataclass(frozen=True)
class TunedModel:
    """A model at one scale, with its recipe chosen."""

    model: Model
    tuning: Sequence[Request]  # the trainings that choose its recipe
    requests: Sequence[Request]  # the trainings to be tested, one for each seed
    luck: float  # the variance that the choice of its recipe adds to its score

    @property
    def config(self) -> Config:
        return self.requests[0].candidate.config


@dataclass(frozen=True)
class Design:
    """All the trainings that answer a question."""

    question: Question
    rungs: Sequence[Sequence[TunedModel]]  # the models at each scale, the smallest scale first

    @property
    def models(self) -> list[TunedModel]:
        return [tuned for rung in self.rungs for tuned in rung]

    def stages(self) -> Iterator[Stage]:
        yield from self.question.stages
        tuning: dict[Request, str] = {}
        tested: dict[Request, str] = {}
        for tuned in self.models:
            if tuned.model.role != "equal_time":  # which takes the recipe of the rival that it copies
                tuning |= dict.fromkeys(tuned.tuning, tuned.model.name)
            tested |= dict.fromkeys(tuned.requests, tuned.model.name)
        yield Stage("Tuning every model", tuning)
        yield from _sharing_epochs(Stage("Training the models to be tested", tested, for_test=True))


def make_design(question: Question, trainings: Trainings, flops: FlopCounter) -> Design:
    plan, models = question.plan, question.models
    if plan.final:
        for model in models:
            load_config(model.config, plan.final)  # refuses sizes that a model cannot take
    # How far each rung lies on the way from the search's settings to the final ones.
    shares = [1.0] if plan.rungs == 1 else [rung / (plan.rungs - 1) for rung in range(plan.rungs)]
    rungs = [
        [_at_scale(model, models[0].config, plan.final, share, flops.examples) for model in models] for share in shares
    ]
    distinct = len({Candidate.of(rung[0].config) for rung in rungs})
    if distinct < plan.rungs:
        raise InputError(
            f"--ladder {plan.rungs}: the `final` settings are so near the search's that only {distinct} of the rungs "
            "differ. Give fewer, or raise the top, as with --set training.epochs=30."
        )
    # All rungs use the same seeds. None of them chose the winner or a recipe, since that luck would carry over.
    seeds = [[trainings.fresh(model.config, "test", index).seed for index in range(plan.seeds)] for model in models]
    return Design(question, [_tune_rung(rung, seeds, plan.tuning or 0, trainings, flops) for rung in rungs])


def _tune_rung(
    models: list[Model], seeds: list[list[int]], budget: int, trainings: Trainings, flops: FlopCounter
) -> list[TunedModel]:
    """Tune each model. Each rival that takes less compute than the winner is joined by a copy that takes as much."""
    rung = []
    for model, model_seeds in zip(models, seeds, strict=True):
        if model.matched:
            model = replace(model, config=sized_like(model.config, models[0].config, trainings.run.data_sizes))
        tuning = tune(model, budget, trainings)
        requests = _requests(tuning.config, model_seeds)
        rung.append(TunedModel(model, tuning.requests, requests, tuning.luck(requests, trainings)))
    copies = []
    for rival, model_seeds in zip(rung, seeds, strict=True):
        ratio = flops.operations(rung[0].config) / flops.operations(rival.config)
        if rival.model.role in RIVALS and ratio >= MORE_COMPUTE:
            # Longer epochs, unlike more of them, stretch any schedule evenly.
            steps = math.ceil(ratio * steps_per_epoch(flops.examples, rival.config.training))
            longer = changed(rival.config, {"training.steps_per_epoch": steps})
            model = replace(rival.model, name=f"{rival.model.name}, equal compute", role="equal_time")
            copies.append(TunedModel(model, rival.tuning, _requests(longer, model_seeds), rival.luck))
    return rung + copies


def _requests(config: Config, seeds: list[int]) -> list[Request]:
    candidate = Candidate.of(config)
    return [Request(candidate, seed, candidate.epochs) for seed in seeds]


def scaled(config: Config, final: dict[str, Any], share: float, examples: int) -> Config:
    """Return the config at `share` of the way to the `final` settings.

    Sizes, epochs, steps and the learning rate move by equal factors, and dropout by equal amounts. All other settings
    are those of `final` on every rung but the lowest.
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
        heads = parts_of(top.architecture).attention_heads
        multiple = heads if heads and size == "hidden_size" else 1
        width = between(getattr(config.architecture, size), getattr(top.architecture, size))
        point[f"architecture.{size}"] = multiple * round(width / multiple)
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


def _at_scale(model: Model, winner: Config, final: dict[str, Any], share: float, examples: int) -> Model:
    """Return the model on one rung, with its ranges and its first two recipes moved to suit that scale."""
    if share == 0 or not final:
        return model
    config = scaled(model.config, final, share, examples)
    ranges = {key: values for key, values in model.ranges.items() if not writes(final, key)}
    second = {key: value for key, value in model.second_recipe.items() if key in ranges}
    built_in_keys, factor = [], 1.0
    if model.built_in_rates and RATE in ranges:  # the factor is the winner's, and so the same for all models
        factor = model.built_in_rates.rate_factor(winner, scaled(winner, final, share, examples))
        ranges[RATE] = tuple(factor * rate for rate in ranges[RATE])
        built_in_keys.append(RATE)
    if ranges.get(DECAY) == DECAYS:
        built_in_keys.append(DECAY)
    config = changed(config, moved_recipe(values_at(config, built_in_keys), factor, config))
    second |= moved_recipe({key: second[key] for key in built_in_keys if key in second}, factor, config)
    if DROPOUT in ranges:  # a longer or larger training overfits more, so this is the key that moves most
        second[DROPOUT] = min(ranges[DROPOUT], key=lambda rate: abs(rate - config.training.dropout - _EXTRA_DROPOUT))
    return replace(model, config=config, ranges=ranges, second_recipe=second, key_order=(DROPOUT, *model.key_order))


def _sharing_epochs(stage: Stage) -> Iterator[Stage]:
    """Yield `stage`, after stages that train just once the epochs which trainings of several lengths have in common.

    The shortest such training pauses before its cool-down. The next longer one goes on from a copy of its checkpoint,
    and pauses in its turn.
    """
    chains = defaultdict(list)  # the requests that differ only in their length, the shortest first
    for request in sorted(stage.requests, key=lambda request: request.config.training.epochs):
        if _paused(request).until:
            without_length = changed(request.config, {"training.epochs": 1, "training.self_critical": None})
            chains[Candidate.of(without_length).training(request.seed)].append(request)
    links = defaultdict(list)  # each pair of a shorter and the next longer request, by its position in its chain
    for chain in chains.values():
        for position, pair in enumerate(pairwise(chain)):
            links[position].append(pair)
    branches: list[Branch] = []
    for pairs in links.values():
        paused = {_paused(shorter): stage.requests[shorter] for shorter, _ in pairs}
        yield Stage("Training the epochs that rungs share", paused, for_test=True, branches=branches)
        branches = [Branch(_paused(shorter), longer) for shorter, longer in pairs]
    yield stage._replace(branches=branches)


def _paused(request: Request) -> Request:
    """Return the request for the epochs that a longer training shares. The last one's checkpoint has no optimiser."""
    training = request.config.training
    return replace(request, until=min(shared_epochs(training), training.epochs - 1))

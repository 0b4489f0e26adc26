"""Scales from a search's up to the `final` settings, and the epochs that their trainings have in common."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

from nas_altcalc.routing import Config
from nas_altcalc.routing.config import SIZES
from nas_altcalc.routing.parts import parts_of
from nas_altcalc.runs import Candidate, Request
from nas_altcalc.space import Point
from nas_altcalc.space.overlay import overlay, writes
from nas_altcalc.space.recipes import DROPOUT, RATE, rate_factor
from nas_altcalc.training.schedules import shared_epochs, steps_per_pass
from nas_altcalc.verdict.models import Model, changed
from nas_altcalc.verdict.trainings import Branch, Stage

_MORE_DROPOUT = 0.2


def steps_per_epoch(config: Config, examples: int) -> int:
    return config.training.steps_per_epoch or steps_per_pass(examples, config.training)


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
        steps = between(steps_per_epoch(config, examples), steps_per_epoch(top, examples))
        point["training.steps_per_epoch"] = round(steps)
    if low.learning_rate != high.learning_rate:
        point["training.learning_rate"] = float(f"{between(low.learning_rate, high.learning_rate):.3g}")
    if low.dropout != high.dropout:
        point["training.dropout"] = round(low.dropout + share * (high.dropout - low.dropout), 3)
    return changed(top, point)


def at_scale(model: Model, winner: Config, final: dict[str, Any], share: float, examples: int) -> Model:
    """A key that `final` writes is no longer tuned. The rate moves by the winner's width, and so alike for all."""
    if share == 0 or not final:
        return model
    config = scaled(model.config, final, share, examples)
    ranges = {key: values for key, values in model.ranges.items() if not writes(final, key)}
    start = {key: value for key, value in model.second_start.items() if key in ranges}
    if model.rate_follows_width and RATE in ranges:
        factor = rate_factor(winner, scaled(winner, final, share, examples))
        config = changed(config, {RATE: factor * config.training.learning_rate})
        ranges[RATE] = tuple(factor * rate for rate in ranges[RATE])
        start |= {RATE: factor * start[RATE]} if RATE in start else {}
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

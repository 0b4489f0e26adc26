"""The models of a question, and the controls that can be made of a winner."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import combinations
from typing import Any, NamedTuple

from pydantic import ValidationError

from nas_altcalc.files import PathLike
from nas_altcalc.messages import InputError, suggest
from nas_altcalc.routing import Config, DataSizes, Impossible, candidate_key, count_parameters, model_key
from nas_altcalc.routing.config import SIZES
from nas_altcalc.routing.sizing import resized
from nas_altcalc.routing.sources import LAYERS
from nas_altcalc.routing.wiring import layer_parameters
from nas_altcalc.runs import Candidate
from nas_altcalc.space import Point, Space
from nas_altcalc.space.loading import with_baseline
from nas_altcalc.space.overlay import value_at, with_value
from nas_altcalc.space.presets import PRESETS
from nas_altcalc.space.recipes import DECAY, DROPOUT, RATE, SCALE, BuiltInRanges
from nas_altcalc.space.settings import is_file_name
from nas_altcalc.verdict.result import PRIMARY, RIVALS, Role

SIZE_KEYS = tuple(f"architecture.{size}" for size in SIZES)


@dataclass(frozen=True)
class Model:
    """A row of the verdict's table, before it is tuned."""

    name: str
    role: Role
    config: Config  # at the recipe that its tuning starts from
    ranges: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)  # the values that tuning may give each key
    second_start: Point = field(default_factory=dict)  # another recipe that has done well for it
    is_unset: bool = False  # whether its own recipe is only the defaults, so that tuning centres on the second
    order: tuple[str, ...] = (SCALE, RATE, DECAY, DROPOUT)  # of tuning: first what differs most between wirings
    built_in_rates: BuiltInRanges | None = None  # if its learning rates are these, which move with the scale
    matched: bool = False  # whether it takes the winner's size at every scale
    shown: tuple[str, ...] = ()  # the settings that are reported with it, beside those that are tuned

    @cached_property
    def identity(self) -> str:
        return Candidate.of(self.config).key


def changed(config: Config, point: Point) -> Config:
    tree = reduce(lambda tree, item: with_value(tree, *item), point.items(), config.model_dump(mode="json"))
    return Config.model_validate(tree)


def values_at(config: Config, keys: Any) -> Point:
    tree = config.model_dump(mode="json")
    return {key: value_at(tree, key) for key in keys}


def sized_like(config: Config, winner: Config, data: DataSizes) -> Config:
    """At the hidden size that comes nearest to the winner's parameter count."""
    return resized(config, layer_parameters(winner, data), data, embedding=False)


def with_other_sizes_of(config: Config, winner: Config) -> Config:
    """For a wiring, which has no sizes of its own."""
    sizes = {size: getattr(winner.architecture, size) for size in SIZES[1:]}
    return config.model_copy(update={"architecture": config.architecture.model_copy(update=sizes)})


def made_fair(models: Sequence[Model], data: DataSizes) -> list[Model]:
    """The winner and the others, at the sizes at which they meet. Every command's models pass here.

    A model whose size is left open gets the winner's. A rival that is fixed at a smaller one is joined by a widened
    copy. A further control that is the same as an earlier model is left out.
    """
    winner, *others = models
    fair, widened = [winner], []
    for model in others:
        as_large = replace(model, config=sized_like(model.config, winner.config, data))
        fair.append(as_large if model.matched else model)
        is_smaller = count_parameters(fair[-1].config, data) < count_parameters(as_large.config, data)
        if is_smaller and model.role in RIVALS:
            widened.append(replace(as_large, name=f"{model.name}, widened", role="size_matched"))
    distinct: list[Model] = []
    for model in (*fair, *widened):
        if model.role in PRIMARY or all(model.identity != other.identity for other in distinct):
            distinct.append(model)
    return distinct


def reference_config(space: Space, against: PathLike) -> Config:
    """The wiring of a preset or of a training config, at the space's sizes and training settings."""
    name = str(against)
    if name in PRESETS or name in space.own_baselines:
        return space.baseline(name)
    if not is_file_name(name):
        raise InputError(f"--against: `{name}` is not a preset, nor a file such as mine.yaml. {suggest(name, PRESETS)}")
    try:
        config = with_baseline(space, name).baseline(name)
        candidate_key(config)
    except Impossible as reason:
        raise InputError(f"--against: {name} cannot be built at this run's sizes: {reason}.") from None
    return config


def plainly_routed(config: Config) -> Config:
    """Every LSTM starts from its own previous state, through no gate."""
    return changed(config, {f"routing.{layer}": "per_channel" for layer in LAYERS} | {"routing.gates": "none"})


class Variant(NamedTuple):
    put_back: Point  # the choice, then any others that cannot exist without it
    config: Config

    @property
    def name(self) -> str:
        texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in self.put_back.items()}
        return ", ".join(f"{key.partition('.')[2]}: {text}" for key, text in texts.items())


def variants(space: Space, winner: Config, reference: Config) -> list[Variant]:
    """The winner with one choice at a time put back. A choice that makes no difference to this model has none."""
    differences = dict(_differences(space, winner, reference))
    found = {model_key(winner): Variant({}, winner)}

    def possible(key: str) -> Iterator[tuple[str, Variant]]:
        others = [other for other in differences if other != key]
        for along in (along for count in range(len(others) + 1) for along in combinations(others, count)):
            point = {name: differences[name] for name in (key, *along)}
            with suppress(Impossible, ValidationError):
                candidate_key(config := changed(winner, point))
                yield model_key(config), Variant(point, config)

    for key in differences:
        if first := next(possible(key), None):
            found.setdefault(*first)
    return list(found.values())[1:]


def _differences(space: Space, winner: Config, reference: Config) -> Iterator[tuple[str, object]]:
    """The reference's values. Hidden and cell rules are two choices where the space makes them two."""
    winners, references = (config.model_dump(mode="json") for config in (winner, reference))
    # Own rules are definitions, the output scale is tuned, and a size follows from the rest unless it is studied.
    no_choices = {"routing.rules", SCALE, *(key for key in SIZE_KEYS if key not in space.choices)}
    for key in (f"{section}.{name}" for section in ("architecture", "routing") for name in winners[section]):
        is_split = key.startswith("routing.") and any(choice.startswith(f"{key}.") for choice in space.choices)
        for part in [f"{key}.hidden", f"{key}.cell"] if is_split else [key]:
            if part not in no_choices and value_at(winners, part) != value_at(references, part):
                yield part, value_at(references, part)

"""The models that meet in a question, and the ways of making a control from the winner."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

from pydantic import ValidationError

from nas_altcalc.files import PathLike
from nas_altcalc.messages import InputError, did_you_mean
from nas_altcalc.routing import Config, DataSizes, Impossible, candidate_key, count_parameters, model_key
from nas_altcalc.routing.config import SIZES
from nas_altcalc.routing.rules import LAYERS
from nas_altcalc.routing.wiring import layer_parameters, resized
from nas_altcalc.runs import Candidate
from nas_altcalc.space import Point, Space
from nas_altcalc.space.loading import with_baseline
from nas_altcalc.space.overlay import value_at, with_value
from nas_altcalc.space.presets import PRESETS
from nas_altcalc.space.recipes import DECAY, DROPOUT, RATE, SCALE, BuiltInRanges, least_decay
from nas_altcalc.space.settings import is_file_name
from nas_altcalc.verdict.result import PRIMARY, RIVALS, Role

HIDDEN_SIZE = "architecture.hidden_size"
SIZE_KEYS = tuple(f"architecture.{size}" for size in SIZES)


@dataclass(frozen=True)
class Model:
    """The winner or one of its controls, before it is tuned. A *recipe* is its values of the keys in `ranges`."""

    name: str
    role: Role
    config: Config  # with the recipe that tuning tries first
    ranges: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)  # the values that tuning may give each key
    second_recipe: Point = field(default_factory=dict)  # another promising recipe, which tuning tries second
    centre_on_second: bool = False  # set if the first recipe is only the defaults, and so no good guess
    key_order: tuple[str, ...] = (SCALE, RATE, DECAY, DROPOUT)  # tuning first moves what differs most between wirings
    built_in_rates: BuiltInRanges | None = None  # set if its learning rates come from these, and so move with the scale
    matched: bool = False  # whether it takes the winner's parameter count at every scale
    reported_keys: tuple[str, ...] = ()  # the settings that its result lists, besides its recipe

    @cached_property
    def identity(self) -> str:
        return Candidate.of(self.config).key


def changed(config: Config, point: Point) -> Config:
    """Return the config with these values, which are given by dotted key."""
    tree = config.model_dump(mode="json")
    for key, value in point.items():
        tree = with_value(tree, key, value)
    return Config.model_validate(tree)


def changed_if_possible(config: Config, point: Point) -> Config | None:
    """Return the config with these values, or None if no such model can exist."""
    try:
        result = changed(config, point)
        candidate_key(result)
    except (Impossible, ValidationError):
        return None
    return result


def values_at(config: Config, keys: Iterable[str]) -> Point:
    tree = config.model_dump(mode="json")
    return {key: value_at(tree, key) for key in keys}


def sized_like(config: Config, winner: Config, data: DataSizes) -> Config:
    """Return the config at the hidden size that brings it nearest to the winner's parameter count."""
    return resized(config, layer_parameters(winner, data), data, embedding=False)


def moved_recipe(recipe: Point, rate_factor: float, larger: Config) -> Point:
    """Return a recipe from the built-in ranges as it suits a larger or longer training. Other keys stay as they are."""
    moved = dict(recipe)
    if RATE in moved:
        moved[RATE] *= rate_factor
    if DECAY in moved:
        moved[DECAY] = max(moved[DECAY], least_decay(larger))
    return moved


def made_fair(models: Sequence[Model], data: DataSizes) -> list[Model]:
    """Return the winner and its controls at the sizes at which they meet. Every command's models pass through here.

    A model whose size is left open gets the winner's. A rival that is fixed at a smaller one is joined by a widened
    copy. A control that the user did not ask for is left out if it is the same as an earlier model.
    """
    winner, *controls = models
    sized, widened = [winner], []
    for model in controls:
        as_large = replace(model, config=sized_like(model.config, winner.config, data))
        if model.matched:
            sized.append(as_large)
            continue
        sized.append(model)
        if model.role in RIVALS and count_parameters(model.config, data) < count_parameters(as_large.config, data):
            widened.append(replace(as_large, name=f"{model.name}, widened", role="size_matched"))
    distinct: list[Model] = []
    for model in sized + widened:
        if model.role in PRIMARY or all(model.identity != other.identity for other in distinct):
            distinct.append(model)
    return distinct


def reference_config(space: Space, against: PathLike) -> Config:
    """Return the wiring of a preset or of a config file, at the space's sizes and training settings."""
    name = str(against)
    if name in PRESETS or name in space.own_baselines:
        return space.baseline(name)
    if not is_file_name(name):
        raise InputError(
            f"--against: `{name}` is not a preset, nor a file such as mine.yaml. {did_you_mean(name, PRESETS)}"
        )
    try:
        config = with_baseline(space, name).baseline(name)
        candidate_key(config)
    except Impossible as reason:
        raise InputError(f"--against: {name} cannot be built at this run's sizes: {reason}.") from None
    return config


def plainly_routed(config: Config) -> Config:
    """Return the same architecture, with every LSTM starting from its previous state and with no gates."""
    return changed(config, {f"routing.{layer}": "per_channel" for layer in LAYERS} | {"routing.gates": "none"})


class Variant(NamedTuple):
    """The winner, with one of its choices put back to the reference's."""

    put_back: Point  # that choice, and then any others that cannot exist without it
    config: Config

    @property
    def name(self) -> str:
        texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in self.put_back.items()}
        return ", ".join(f"{key.partition('.')[2]}: {text}" for key, text in texts.items())


def variants(space: Space, winner: Config, reference: Config) -> list[Variant]:
    """Return a variant for each choice in which the two differ, unless putting it back gives no new model."""
    differences = _differences(space, winner, reference)
    found, seen = [], {model_key(winner)}
    for key in differences:
        variant = _smallest_variant(winner, key, differences)
        if variant and model_key(variant.config) not in seen:
            seen.add(model_key(variant.config))
            found.append(variant)
    return found


def _smallest_variant(winner: Config, key: str, differences: Point) -> Variant | None:
    """Put back `key`, together with as few other choices as it takes for the model to exist."""
    others = [other for other in differences if other != key]
    for count in range(len(others) + 1):
        for companions in combinations(others, count):
            point = {name: differences[name] for name in (key, *companions)}
            config = changed_if_possible(winner, point)
            if config:
                return Variant(point, config)
    return None


def _differences(space: Space, winner: Config, reference: Config) -> Point:
    """Return the reference's value for each choice of architecture or routing in which the winner differs."""
    ours, theirs = winner.model_dump(mode="json"), reference.model_dump(mode="json")
    keys = [f"architecture.{name}" for name in ours["architecture"]]
    for name in ours["routing"]:
        key = f"routing.{name}"
        is_split = any(choice.startswith(f"{key}.") for choice in space.choices)  # into hidden and cell rules
        keys += [f"{key}.hidden", f"{key}.cell"] if is_split else [key]
    # Rules are definitions, the output scale is tuned, and a size follows from the rest unless the space varies it.
    ignored = {"routing.rules", SCALE, *(key for key in SIZE_KEYS if key not in space.choices)}
    keys = [key for key in keys if key not in ignored]
    return {key: value_at(theirs, key) for key in keys if value_at(ours, key) != value_at(theirs, key)}

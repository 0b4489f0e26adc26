"""The space language in an Optuna study of the user's."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from random import Random
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import BaseTrial

from nas_altcalc.messages import InputError
from nas_altcalc.routing import Config, Impossible, candidate_key, count_parameters, fingerprint
from nas_altcalc.routing.equations import routing_summary
from nas_altcalc.runs.candidates import distributions, params_of, point_of
from nas_altcalc.space import Point, Space, SpaceSource
from nas_altcalc.space.loading import read_space, refuse_idle_keys
from nas_altcalc.tasks import dimensions_of

_REDRAWS = 30  # of one choice, then of two, and so on


def suggest(trial: BaseTrial, space: SpaceSource) -> Config:
    """Return a config of `space`, drawn through `trial` with a parameter for each choice, under its dotted key.

    Where the drawn values cannot exist together, a model near them is given, and always the same one. So
    `suggest(study.best_trial, space)` gives that trial's config again.

    The trial gets the attributes `routing`, `fingerprint`, `parameters` and, where values were changed, `replaced`.
    Sizes are matched only if the space names its `data`. The recipe is drawn too, unless `search.tune` is `off`.
    """
    space = _with_its_data(read_space(space, need_data=False))
    params = {key: _draw(trial, key, distribution) for key, distribution in distributions(space).items()}
    drawn = point_of(space, params)
    for point in chain([drawn], _nearby(space, drawn), space.distinct.points()):
        with suppress(Impossible):
            config = space.config(point)
            candidate_key(config)  # this finds the wirings and dropout rates that cannot exist
            break
    else:
        raise InputError("No model of this space can be built within its constraints.")

    trial.set_user_attr("routing", routing_summary(config))
    trial.set_user_attr("fingerprint", fingerprint(config))
    if space.data_sizes:
        trial.set_user_attr("parameters", count_parameters(config, space.data_sizes))
    if point != drawn:
        trial.set_user_attr("replaced", params_of({key: point[key] for key in point if point[key] != drawn[key]}))
    return config


def _with_its_data(space: Space) -> Space:
    refuse_idle_keys(space)
    if space.data_sizes:
        return space
    if space.settings.data:
        return space.on_data(dimensions_of(space.settings.data))
    asks_to_match = space.search.match_parameters and "search.match_parameters" not in space.left_out
    if asks_to_match or space.search.constraints.max_parameters:
        raise InputError("`match_parameters` and `max_parameters` count a whole model, so the space must name `data`.")
    return space


def _draw(trial: BaseTrial, key: str, distribution: BaseDistribution) -> Any:
    """Use only the public methods, which are all that a `FrozenTrial` or Ray Tune's wrapper has."""
    if isinstance(distribution, CategoricalDistribution):
        return trial.suggest_categorical(key, distribution.choices)
    if isinstance(distribution, IntDistribution):
        return trial.suggest_int(key, distribution.low, distribution.high, step=distribution.step, log=distribution.log)
    assert isinstance(distribution, FloatDistribution)
    return trial.suggest_float(key, distribution.low, distribution.high, step=distribution.step, log=distribution.log)


def _nearby(space: Space, drawn: Point) -> Iterator[Point]:
    """Yield points that differ from `drawn` in ever more choices. A real-valued range rules no model out."""
    values = {key: choice.values for key, choice in space.choices.items() if choice.values}
    random = Random(repr([drawn[key] for key in values]))
    for count in range(1, len(values) + 1):
        for _ in range(_REDRAWS):
            yield drawn | {key: random.choice(values[key]) for key in random.sample(list(values), count)}

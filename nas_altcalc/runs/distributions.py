"""A space's choices as Optuna's parameters."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any

import yaml
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from nas_altcalc.space import Choice, Options, Point, Space


def distributions(space: Space) -> dict[str, BaseDistribution]:
    return {key: _distribution(choice) for key, choice in space.choices.items()}


def params_of(point: Point) -> dict[str, Any]:
    return {key: _label(value) for key, value in point.items()}


def point_of(space: Space, params: Mapping[str, Any]) -> Point:
    return {key: _value(choice, params[key]) for key, choice in space.choices.items() if key in params}


def _label(value: Any) -> Any:
    """Optuna stores plain values only, so a mapping goes by its YAML, as PyYAML wrote it in stored studies."""
    if isinstance(value, dict):
        return _flow_yaml(json.dumps(value))
    return value


@cache
def _flow_yaml(as_json: str) -> str:
    return yaml.safe_dump(json.loads(as_json), default_flow_style=True, sort_keys=False, width=10**6).strip()


def _value(choice: Choice, param: Any) -> Any:
    if isinstance(choice, Options):
        return next(value for value in choice.values if _label(value) == param)
    return choice.nearest(param)


def _distribution(choice: Choice) -> BaseDistribution:
    if isinstance(choice, Options):
        return CategoricalDistribution([_label(value) for value in choice.values])
    if isinstance(choice.low, int):
        return IntDistribution(choice.low, int(choice.high), log=choice.log, step=int(choice.step or 1))
    return FloatDistribution(choice.low, choice.high, log=choice.log, step=choice.step)

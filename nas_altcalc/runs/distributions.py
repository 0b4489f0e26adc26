"""A space's choices as Optuna's parameters."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import yaml
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import ValidationError

from nas_altcalc.routing import Config, Impossible, model_key
from nas_altcalc.space import Choice, Options, Point, Range, Space
from nas_altcalc.space.overlay import with_value
from nas_altcalc.space.recipes import is_recipe


def distributions(space: Space) -> dict[str, BaseDistribution]:
    return {key: _distribution(choice) for key, choice in space.choices.items()}


def params_of(point: Point) -> dict[str, Any]:
    return {key: _label(value) for key, value in point.items()}


def point_of(space: Space, params: Mapping[str, Any]) -> Point:
    return {key: _value(choice, params[key]) for key, choice in space.choices.items() if key in params}


class EffectiveChoices:
    """The choices that make a difference to a model. It remembers them for each model."""

    def __init__(self, space: Space) -> None:
        self._space, self._plain = space, space.values_of(Config())
        self._by_model: dict[str, dict[str, Any]] = {}

    def of(self, config: Config, model: str) -> dict[str, Any]:
        """`model` is the config's key, whatever its recipe."""
        values = self._space.values_of(config)
        settings = {key: value for key, value in values.items() if is_recipe(key) or key.startswith("training.")}
        if model not in self._by_model:
            studied = {key: value for key, value in values.items() if key not in settings}
            self._by_model[model] = dict(self._effective(config, studied))
        return params_of(self._by_model[model] | settings)

    def _effective(self, config: Config, values: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """Of values that give the same model, as `merged` and `per_channel` do in one channel, the default is shown."""
        tree, model = config.model_dump(mode="json"), model_key(config)
        tree["routing"]["rules"] = self._space.settings.routing.rules | config.routing.rules  # a baseline lacks them
        for key, value in values.items():
            choice, alike, matters = self._space.choices[key], [value], False
            options = (choice.low, choice.high) if isinstance(choice, Range) else choice.values
            others = [other for other in options if other != value]
            for other in sorted(others, key=lambda other: other != self._plain.get(key)):
                with suppress(Impossible, ValidationError):
                    if model_key(Config.model_validate(with_value(tree, key, other))) != model:
                        matters = True
                        break
                    alike.append(other)
            if matters or len(alike) == 1:
                yield key, self._plain[key] if self._plain.get(key) in alike else value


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

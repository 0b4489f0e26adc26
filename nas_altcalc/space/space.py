"""A search space: fixed settings, and the choices that a search makes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nas_altcalc.space.choices import Choice, Point
from nas_altcalc.space.overlay import overlay, with_value
from nas_altcalc.space.presets import PRESETS
from nas_altcalc.space.settings import SIZES, Config, OutputRates, Resources, Search, SpaceSettings


@dataclass(frozen=True)
class Space:
    settings: SpaceSettings  # with each choice at its typical value
    choices: Mapping[str, Choice]  # by dotted key, such as `routing.language.hidden`

    @property
    def search(self) -> Search:
        return self.settings.search

    @property
    def resources(self) -> Resources:
        return self.settings.resources

    @property
    def final(self) -> dict[str, Any]:
        """The settings that `export` puts in place of a trial's."""
        final = self.settings.final.model_dump(mode="json", exclude_unset=True)
        sizes = {size: value for size, value in final.pop("architecture", {}).items() if value is not None}
        return final | ({"architecture": sizes} if sizes else {})

    @cached_property
    def _typical(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json", include=set(Config.model_fields))

    def config(self, point: Point) -> Config:
        """The training config at `point`. A choice that it leaves out takes its typical value."""
        tree = self._typical
        for key, value in point.items():
            tree = with_value(tree, key, value)
        return Config.model_validate(tree)

    def baseline(self, preset: str) -> Config:
        """A preset's wiring, with this space's typical sizes and training settings."""
        sizes = {size: self._typical["architecture"][size] for size in SIZES}
        wiring = {section: PRESETS[preset][section] for section in ("architecture", "routing")}
        config = Config.model_validate(self._typical | overlay(wiring, {"architecture": sizes}))
        rates = config.training.output_dropout
        if isinstance(rates, OutputRates) and len(rates.rates) != config.architecture.outputs:
            return Config.model_validate(with_value(config.model_dump(), "training.output_dropout", "paper"))
        return config

    def resolved(self) -> dict[str, Any]:
        """The space with every default written out; `load_space` reads it back."""
        tree = self.settings.model_dump(mode="json") | {"final": self.final}
        for key, choice in self.choices.items():
            tree = with_value(tree, key, choice.written())
        return tree

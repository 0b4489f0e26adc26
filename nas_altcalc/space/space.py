"""A search space: fixed settings, and the choices that a search makes."""

import json
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from operator import attrgetter
from typing import Any

from nas_altcalc.display import Block, Displayed, Heading
from nas_altcalc.messages import InputError
from nas_altcalc.routing.config import SIZES, Config, OutputRates
from nas_altcalc.routing.parts import DataSizes
from nas_altcalc.routing.registry import source_hashes
from nas_altcalc.routing.rules import Impossible
from nas_altcalc.routing.wiring import layer_parameters, resized, structure_of, wiring_of
from nas_altcalc.space.choices import Choice, Point
from nas_altcalc.space.distinct import TOO_FAST, TOO_LARGE, Distinct
from nas_altcalc.space.overlay import overlay, value_at, with_value
from nas_altcalc.space.presets import PRESETS
from nas_altcalc.space.recipes import DECAY, is_recipe
from nas_altcalc.space.settings import Resources, Search, SpaceSettings

WIRING_SECTIONS = ("architecture", "routing")
TAKEN_BY_BASELINES = (*SIZES, "attention_heads", "refiner_layers", "layers", "readout", "output_scale")


@dataclass(frozen=True)
class Space(Displayed):
    settings: SpaceSettings  # with each choice at its typical value
    choices: Mapping[str, Choice]  # by dotted key, such as `routing.language.hidden`
    data_sizes: DataSizes | None = None
    recorded_hashes: Mapping[str, str] = field(default_factory=dict)  # the `source_hashes` of a stored file
    own_baselines: Mapping[str, Any] = field(default_factory=dict)  # the wiring of each that is a file, by its name
    left_out: frozenset[str] = frozenset()  # the keys that its file left to be made fair
    # Where the user wrote each key, as in `space.yaml:12`. It lacks the keys of presets and of stored settings.
    written_at: Mapping[str, str] = field(default_factory=dict, compare=False)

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
        if DECAY in self.built_in_recipe and final.get("training", {}).get("optimizer") == "adam":
            final["training"].setdefault("weight_decay", 0.0)  # the tuned one is AdamW's, and would ruin the training
        sizes = {size: value for size, value in final.pop("architecture", {}).items() if value is not None}
        if sizes:
            final["architecture"] = sizes
        return final

    @property
    def built_in_recipe(self) -> dict[str, Choice]:
        """The choices whose ranges no file wrote."""
        ranges = {key: self.search.ranges.of(key, self.settings) for key in self.search.ranges.keys}
        return {key: choice for key, choice in ranges.items() if self.choices.get(key) == choice}

    @property
    def recipe(self) -> dict[str, Choice]:
        """The choices that are tuned for each model, built in or written."""
        return {key: choice for key, choice in self.choices.items() if is_recipe(key)}

    @cached_property
    def distinct(self) -> Distinct:
        return Distinct(self)

    @cached_property
    def _typical(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json", include=set(Config.model_fields))

    def on_data(self, sizes: DataSizes) -> "Space":
        """Return the space with its data's sizes, on which parameter counts depend."""
        sized = replace(self, data_sizes=sizes)
        vars(sized)["distinct"] = self.distinct.on_data(sized)
        return sized

    def blocks(self) -> Iterable[Block | None]:
        choices = {key: json.dumps(choice.written(), ensure_ascii=False) for key, choice in self.choices.items()}
        return [Heading(self.settings.name or "A search space"), choices or "It leaves no choice."]

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is cached: `distinct` is large, and holds hashes that are valid in this process only."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def written(self, point: Point) -> Config:
        """Return the settings at `point`, constraints aside. A choice that it leaves out takes its typical value."""
        tree = self._typical
        for key, value in point.items():
            tree = with_value(tree, key, value)
        return Config.model_validate(tree)

    def each_value(self, keys: Iterable[str]) -> Iterator[Config]:
        """Yield the typical settings, and then those with each listed value of each of these choices in turn."""
        yield self.written({})
        for key in keys:
            if key in self.choices:
                yield from (self.written({key: value}) for value in self.choices[key].values or ())

    def config(self, point: Point) -> Config:
        """Return the training config at `point`. Raise `Impossible` if it breaks a constraint."""
        config, limits = self.matched(self.written(point)), self.search.constraints
        if limits.max_cell_growth and wiring_of(config).cell_growth() > limits.max_cell_growth:
            raise Impossible(TOO_FAST)
        limit, data = limits.max_parameters, self.data_sizes
        if limit and data and layer_parameters(config, data) > limit:
            raise Impossible(TOO_LARGE)
        return config

    def values_of(self, config: Config) -> Point:
        """Return what `config` has where this space has choices. These values need not be among the choices."""
        return self.values_in(config.model_dump(mode="json"))

    def values_in(self, tree: dict[str, Any]) -> Point:
        values = {}
        for key in self.choices:
            with suppress(KeyError):
                values[key] = value_at(tree, key)
        return values

    def baseline(self, name: str) -> Config:
        """Return a preset's or a file's wiring at the space's typical sizes and training, whatever the constraints."""
        return self.matched(self._preset(name))

    def _preset(self, name: str) -> Config:
        sizes = {size: self._typical["architecture"][size] for size in TAKEN_BY_BASELINES}
        wiring = {section: (PRESETS.get(name) or self.own_baselines[name])[section] for section in WIRING_SECTIONS}
        config = Config.model_validate(self._typical | overlay(wiring, {"architecture": sizes}))
        for key, choice in self.built_in_recipe.items():  # another kind of decoder has another best guess
            guess = self.search.ranges.of(key, config).typical
            if guess in choice:
                config = Config.model_validate(with_value(config.model_dump(mode="json"), key, guess))
        rates = config.training.output_dropout
        if isinstance(rates, OutputRates) and len(rates.rates) != config.architecture.outputs:
            return Config.model_validate(with_value(config.model_dump(), "training.output_dropout", "paper"))
        return config

    def matched(self, config: Config) -> Config:
        """Return `config` at the hidden size that `search.match_parameters` asks for."""
        if self._parameters_to_match is None or self.data_sizes is None:
            return config
        sizes = config.architecture
        key = structure_of(config), sizes.embedding_size, sizes.attention_size
        if key not in self._hidden_sizes:
            found = resized(config, self._parameters_to_match, self.data_sizes, embedding=False)
            self._hidden_sizes[key] = found.architecture.hidden_size
        update = {"architecture": sizes.model_copy(update={"hidden_size": self._hidden_sizes[key]})}
        return config.model_copy(update=update)

    def adopt_size(self, config: Config) -> None:
        """Let `matched` give models of this structure the hidden size of `config`, which was matched before."""
        sizes = config.architecture
        self._hidden_sizes[structure_of(config), sizes.embedding_size, sizes.attention_size] = sizes.hidden_size

    @cached_property
    def _hidden_sizes(self) -> dict[Hashable, int]:
        return {}

    @cached_property
    def _parameters_to_match(self) -> int | None:
        size = self.search.match_parameters
        if isinstance(size, str):
            return layer_parameters(self._preset(size), self.data_sizes) if self.data_sizes else None
        return size

    def resolved(self) -> dict[str, Any]:
        """Return the space with every default written out, which `load_space` reads back."""
        tree = self.settings.model_dump(mode="json") | {"final": self.final}
        for key, choice in self.choices.items():
            tree = with_value(tree, key, choice.written())
        current = own_code_hashes(self.settings, self.choices)
        hashes = {name: self.recorded_hashes.get(name, now) for name, now in current.items()}
        if hashes:
            tree["source_hashes"] = hashes
        if self.own_baselines:
            tree["own_baselines"] = [{"name": name} | wiring for name, wiring in self.own_baselines.items()]
        return tree

    def require_same_code(self, name: object) -> None:
        """Refuse to go on from the file or run `name` with a class of the user's that has been edited since."""
        for key, now in own_code_hashes(self.settings, self.choices).items():
            then = self.recorded_hashes.get(key, now)
            if then != now:
                kind, class_name = key.split("_", 1)
                raise InputError(
                    f"{name} was made with other code for the {kind} `{class_name}`: "
                    f"its source hash was {then} and is now {now}. Restore that code. To train the new code, "
                    "start in a new folder, from settings without `source_hashes`."
                )


def own_code_hashes(config: Config, choices: Mapping[str, Choice]) -> dict[str, str]:
    """Hash the user's classes that `config` or `choices` name."""

    def names(key: str) -> Sequence[str]:
        return (key in choices and choices[key].values) or [attrgetter(key)(config)]

    return source_hashes(
        {"cell": names("architecture.cell"), "merge": names("routing.merge"), "decoder": names("architecture.decoder")}
    )

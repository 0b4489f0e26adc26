"""The recipe: the settings that are tuned for every model, where the others are studied or held equal."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from nas_altcalc.routing.config import Config
from nas_altcalc.space.choices import Choice, Options, Point, Range

RATE, DROPOUT, SCALE = "training.learning_rate", "training.dropout", "architecture.output_scale"
DECAY, OPTIMIZER = "training.weight_decay", "training.optimizer"
TUNABLE = RATE, DROPOUT, SCALE, DECAY

DECAYS = (0.1, 0.03, 0.3, 0.0, 1.0)  # AdamW's. Adam would need values a thousand times smaller.

_LONG_TRAINING = 1500  # steps; between the 600 and the 2,400 at which recipes were compared
_STEPS_IN_A_PASS = 300  # as on Flickr8k, since a space is read without its data

# The `training` keys in which the members of a stack may differ.
MEMBER_SETTINGS = {
    *("seed", "epochs", "learning_rate", "schedule", "patience", "dropout", "output_dropout"),
    *("optimizer", "weight_decay", "clip_norm", "clip_value", "scale_features", "backend"),
}


def is_recipe(key: str) -> bool:
    return key == SCALE or (key.startswith("training.") and key != "training.seed")


def shape_of(point: Point) -> str:
    """Return a key that candidates which can share a stack usually agree in. It needs no config, and so is quick."""
    may_differ = {SCALE, *(f"training.{name}" for name in MEMBER_SETTINGS)}
    sizes = sorted((key, point[key]) for key in point.keys() - may_differ if not key.startswith("routing."))
    return repr((sizes, point.get("routing.gates") == "none"))


@dataclass(frozen=True)
class BuiltInRanges:
    """The values that tuning tries where no file writes any. Version 1 has no weight decay, and ignores the length."""

    version: int = 2

    @property
    def keys(self) -> tuple[str, ...]:
        return TUNABLE if self.version > 1 else (RATE, DROPOUT, SCALE)

    def of(self, key: str, config: Config) -> Options:
        """Return the values to try. The best guess comes first, since a baseline and a grid begin with it."""
        architecture = config.architecture
        if key == DROPOUT:
            return Options((0.1, 0.0, 0.2, 0.3, 0.4, 0.5))
        if key == DECAY:
            return Options(DECAYS)
        if key == RATE:  # the best rate falls with the width, from 0.008 at 64 to the published 0.0005 at 1,000
            guess = 0.008 / 2 ** round(math.log2(max(architecture.hidden_size, 32) / 64))
            guess *= self._for_length(config) * (1 if architecture.routed else 1 / 2)
        else:  # a layer norm ends the Transformer
            guess = 4.0 if architecture.routed and architecture.readout == "sum" else 1.0
        return Options(tuple(guess * factor for factor in (1, 1 / 2, 2, 1 / 4, 4)))

    def rate_factor(self, config: Config, larger: Config) -> float:
        """Return how the best rate changes with width and length, as a power of two so that it stays in the range."""
        for_width = 2.0 ** -round(math.log2(larger.architecture.hidden_size / config.architecture.hidden_size))
        return for_width * self._for_length(larger) / self._for_length(config)

    def _for_length(self, config: Config) -> float:
        """Adam's best rate halves in a long training. Under AdamW's weight decay it stays as it was."""
        halves = self.version > 1 and _is_long(config) and config.training.optimizer == "adam"
        return 1 / 2 if halves else 1


def _is_long(config: Config) -> bool:
    return config.training.epochs * (config.training.steps_per_epoch or _STEPS_IN_A_PASS) > _LONG_TRAINING


def least_decay(config: Config) -> float:
    """Return the least decay for a lengthened training, since the brief one that chose it could not overfit."""
    return DECAYS[0] if _is_long(config) else 0.0


def at_the_edge(recipe: Point, choices: Mapping[str, Choice]) -> list[str]:
    """Return the keys whose best value may lie beyond their range. Two values are no range, and none is below 0."""
    edges = []
    for key, value in recipe.items():
        choice = choices.get(key)
        if isinstance(choice, Range):
            low, high = choice.low, choice.high
            scale = math.log if choice.log else float
            is_edge = not 0.05 < (scale(value) - scale(low)) / (scale(high) - scale(low)) < 0.95
        elif choice and len(choice.values) > 2 and all(type(option) in (int, float) for option in choice.values):
            is_edge = value in (min(choice.values), max(choice.values))
        else:
            continue
        if is_recipe(key) and is_edge and value != 0:
            edges.append(key)
    return edges

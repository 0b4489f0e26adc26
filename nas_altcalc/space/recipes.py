"""The recipe: the settings that are tuned for every model, where the others are studied or held equal."""

import math
from collections.abc import Mapping

from nas_altcalc.routing.config import Architecture, Config
from nas_altcalc.space.choices import Choice, Options, Point, Range

TUNABLE = RATE, DROPOUT, SCALE = "training.learning_rate", "training.dropout", "architecture.output_scale"

# Of `training`. The members of a stack must agree in all others.
MEMBER_SETTINGS = {
    *("seed", "epochs", "learning_rate", "schedule", "patience", "dropout", "output_dropout"),
    *("optimizer", "weight_decay", "clip_norm", "clip_value", "scale_features", "backend"),
}


def is_recipe(key: str) -> bool:
    return key == SCALE or (key.startswith("training.") and key != "training.seed")


def shape_of(point: Point) -> str:
    """Candidates that agree in it can, as a rule, share a stack. It needs no config, and so is quick."""
    own = {SCALE, *(f"training.{name}" for name in MEMBER_SETTINGS)}
    sizes = sorted(item for item in point.items() if item[0] not in own and not item[0].startswith("routing."))
    return repr((sizes, point.get("routing.gates") == "none"))


def built_in_range(key: str, architecture: Architecture) -> Options:
    """The best guess comes first, since a baseline and a grid begin with it."""
    if key == DROPOUT:
        return Options((0.1, 0.0, 0.2, 0.3, 0.4, 0.5))
    if key == RATE:  # the best rate falls with the width, from 0.008 at 64 to the published 0.0005 at 1,000
        guess = 0.008 / 2 ** round(math.log2(max(architecture.hidden_size, 32) / 64))
        guess /= 1 if architecture.routed else 2
    else:  # a layer norm ends the Transformer
        guess = 4.0 if architecture.routed and architecture.readout == "sum" else 1.0
    return Options(tuple(guess * factor for factor in (1, 1 / 2, 2, 1 / 4, 4)))


def has_built_in_rates(choices: Mapping[str, Choice], architecture: Architecture) -> bool:
    return choices.get(RATE) == built_in_range(RATE, architecture)


def rate_factor(config: Config, wider: Config) -> float:
    """How the best learning rate falls with the width. A power of two keeps it among the built-in range's steps."""
    return 2.0 ** -round(math.log2(wider.architecture.hidden_size / config.architecture.hidden_size))


def at_the_edge(recipe: Point, choices: Mapping[str, Choice]) -> list[str]:
    """The keys whose best value may lie beyond their range. Two values are no range, and no rate is below 0."""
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

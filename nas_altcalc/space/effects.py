"""Finding the keys that were written and have no effect, with the reason."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, product
from typing import Any, NamedTuple

from nas_altcalc.routing.config import Config
from nas_altcalc.routing.parts import parts_of
from nas_altcalc.routing.rules import LAYERS, Impossible, reads_merge
from nas_altcalc.routing.wiring import STATE_KINDS, layer_rows, layout_of
from nas_altcalc.space.distinct import combinations, with_checked_values
from nas_altcalc.space.overlay import value_at
from nas_altcalc.space.settings import SpaceSettings
from nas_altcalc.space.space import TAKEN_BY_BASELINES, Space

CAPTION_KEYS = ("training.max_words", "training.scale_features")
NOT_FOR_SEQUENCES = "only captioning reads it, and the data holds sequences"


class Need(NamedTuple):
    """Something that must hold for a key to be read."""

    holds: Callable[[Space, Config], object]
    otherwise: str


def _merges(space: Space, config: Config) -> bool:
    """Return whether the architecture merges channels, or any of the space's rules would."""
    if config.architecture.merges:
        return True
    layout = layout_of(config)._replace(merge="max")  # which shows in a row, where a sum is spelt out
    rules = [key for key in space.choices if key.split(".")[1] in LAYERS]
    for config in space.each_value(rules):
        for layer, kind in product(LAYERS, STATE_KINDS):
            with suppress(Impossible):
                if reads_merge(layer_rows(config.routing, layer, kind, layout)):
                    return True
    return False


_ROUTED = Need(lambda _, config: config.architecture.routed, "only the routed LSTMs read it, and this decoder has none")
_NOT_ROUTED = Need(
    lambda _, config: not config.architecture.routed,
    "it is the depth of `decoder: transformer` or of a decoder of your own. The routed LSTMs have two layers, "
    "or one with `decoder: single`, or three with `joint_lstm: true`",
)
_SINGLE = Need(lambda _, config: config.architecture.decoder == "single", "only `decoder: single` reads it")
_TWO_LAYERS = Need(lambda _, config: config.architecture.decoder == "two_layer", "only `decoder: two_layer` reads it")
_JOINT = Need(lambda _, config: config.architecture.joint, "there is no joint LSTM without `joint_lstm: true`")
_CHANNELS = Need(lambda _, config: config.architecture.channels > 1, "one channel has no others to be combined with")
_GATED = Need(lambda _, config: config.architecture.outputs > 1, "one channel without a joint LSTM has no gates")
_MERGES = Need(_merges, "without feedback or a joint LSTM only a rule can merge the channels, and none does")
_CELL_STATE = Need(lambda _, config: not layout_of(config).one_state, "this cell has only a hidden state")
_ADDITIVE = Need(
    lambda _, config: parts_of(config.architecture).reads_attention_size,
    "it is the width of additive attention, which this decoder does not use",
)
_HEADS = Need(
    lambda _, config: parts_of(config.architecture).attention_heads,
    "only `attention_kind: multi_head`, a decoder such as `transformer` and the `plain` and `aoa` refiners have heads",
)
_NORMS = Need(
    lambda _, config: parts_of(config.architecture).norm,
    "only `attention_kind: multi_head` and the `plain` and `aoa` refiners read it",
)
_LAYERED = Need(
    lambda _, config: parts_of(config.architecture).refiner_layers, "only the `plain` and `aoa` refiners have layers"
)
_DECAYS = Need(
    lambda space, config: config.training.weight_decay or space.settings.final.training.weight_decay,
    "without a `weight_decay`, AdamW is Adam",
)
_PRUNES = Need(
    lambda space, _: space.search.pruner != "none" and len(space.search.objectives) == 1,
    "no trial is stopped early with `pruner: none`, or with several objectives",
)
_NOT_POOLED = Need(
    lambda space, _: space.search.sampler != "pooled",
    "`sampler: pooled` stops trials by its own estimates. It steers the pruner of the others, such as `sampler: tpe`",
)

_LAYER_NEEDS = {"attention": [_ROUTED], "language": [_TWO_LAYERS], "joint": [_TWO_LAYERS, _JOINT]}
# A key that is not listed is always read.
NEEDS: dict[str, list[Need]] = {
    **{f"architecture.{key}": [_ROUTED] for key in ("channels", "feedback", "cell", "residual", "attention_kind")},
    "architecture.joint_lstm": [_TWO_LAYERS],
    "architecture.aoa_gate": [_TWO_LAYERS],
    "architecture.context": [_SINGLE],
    "architecture.layers": [_NOT_ROUTED],
    "architecture.attention_size": [_ADDITIVE],
    "architecture.attention_heads": [_HEADS],
    "architecture.norm": [_NORMS],
    "architecture.refiner_layers": [_LAYERED],
    **{f"routing.{layer}": needs for layer, needs in _LAYER_NEEDS.items()},
    **{f"routing.{layer}.hidden": needs for layer, needs in _LAYER_NEEDS.items()},
    **{f"routing.{layer}.cell": [*needs, _CELL_STATE] for layer, needs in _LAYER_NEEDS.items()},
    "routing.merge": [_ROUTED, _CHANNELS, _MERGES],
    "routing.gates": [_TWO_LAYERS, _GATED],
    "routing.cell_clamp": [_ROUTED],
    "training.optimizer": [_DECAYS],
    "search.prune_after": [_PRUNES],
    "search.prune_on": [_PRUNES, _NOT_POOLED],
    "search.prune_factor": [_PRUNES, _NOT_POOLED],
}
# All that the needs depend on, beside the rules.
_DECIDING = (
    *("architecture.decoder", "architecture.channels", "architecture.joint_lstm", "architecture.feedback"),
    *("architecture.cell", "architecture.head", "architecture.attention_kind", "architecture.refiner"),
)
_ALIKE_ON_ONE_CHANNEL = ("per_channel", "merged", "ring")
_DEFAULTS = SpaceSettings().model_dump(mode="json")


def why_unread(space: Space, key: str) -> str | None:
    """Return why none of the space's models reads `key`, or None if one does."""
    needs = NEEDS.get(key, [])
    section, name = key.split(".")[:2]
    is_rule = section == "routing" and name in LAYERS[:2]
    if is_rule and all(rule in _ALIKE_ON_ONE_CHANNEL for rule in _values(space, key)):
        needs = [*needs, _CHANNELS]
    most_met = 0
    for config in _models(space, key):
        met = next((index for index, need in enumerate(needs) if not need.holds(space, config)), len(needs))
        if met == len(needs):
            return None
        most_met = max(most_met, met)
    return needs[most_met].otherwise


def idle_keys(space: Space, keys: Iterable[str], captions: bool = True) -> dict[str, str]:
    """Return those of `keys` that have no effect, each with the reason. A key at its default is never among them."""
    reasons = {}
    for key in keys:
        if key not in (*NEEDS, *CAPTION_KEYS) or _values(space, key) == [value_at(_DEFAULTS, key)]:
            continue
        reason = NOT_FOR_SEQUENCES if key in CAPTION_KEYS and not captions else why_unread(space, key)
        if reason:
            reasons[key] = reason
    return reasons


def _values(space: Space, key: str) -> list[Any]:
    choice = space.choices.get(key)
    if choice:
        return list(choice.values or [choice.written()])
    return [value_at(space.settings.model_dump(mode="json", include={key.partition(".")[0]}), key)]


def _models(space: Space, key: str) -> Iterator[Config]:
    """Yield a model of each kind that the needs tell apart, and the baselines if they take `key` from the space."""
    values = {name: space.choices[name].values or () for name in _DECIDING if name in space.choices}
    decay = space.choices.get("training.weight_decay")
    if decay:
        values["training.weight_decay"] = decay.values or [decay.typical]
    typical = space.written({})
    candidates = (with_checked_values(typical, point) for point in combinations(values))
    is_taken = key.removeprefix("architecture.") in TAKEN_BY_BASELINES and key not in space.choices
    return chain(candidates, map(space.baseline, space.search.baselines if is_taken else ()))

"""Turning a learned routing into the fixed rules that it became."""

from collections.abc import Mapping, Sequence

from nas_altcalc.routing.config import Config
from nas_altcalc.routing.rules import LEARNED
from nas_altcalc.routing.sources import Layer, State
from nas_altcalc.routing.wiring import STATE_KINDS, StateKind, structure_of

_UNITS = 1000  # weights keep three decimals


def rule_name(layer: Layer, channel: int, kind: StateKind) -> str:
    return f"learned_{layer}_{kind}" + ("" if layer == "joint" else f"_{channel + 1}")


def rule_text(states: Sequence[State], weights: Sequence[float]) -> str:
    """Largest first, and rounded so that the weights still add up to exactly 1."""
    terms = sorted(zip((round(weight * _UNITS) for weight in weights), states, strict=True), reverse=True)
    terms[0] = (_UNITS - sum(units for units, _ in terms[1:]), terms[0][1])
    return " + ".join(f"{units / _UNITS:g} * {state.source}" for units, state in terms if units)


def with_fixed_rules(config: Config, learned: Mapping[str, str] | None) -> Config:
    """`config` with each `learned` replaced by its rule in `learned`, as an epoch's record has them."""
    if not learned:
        return config
    tree, structure = config.model_dump(mode="json"), structure_of(config)
    tree["routing"]["rules"] |= learned
    for layer in structure.layers:
        tree["routing"][layer] = {}
        for kind in STATE_KINDS:
            names = getattr(config.routing, layer).names(kind, structure.layout.width(layer))
            names = [rule_name(layer, k, kind) if name == LEARNED else name for k, name in enumerate(names)]
            tree["routing"][layer][kind] = names[0] if len(set(names)) == 1 else {"channels": names}
    return Config.model_validate(tree)

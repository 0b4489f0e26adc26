"""Trees of settings: reading and writing dotted keys, and laying a file over its preset or `--set` over a file."""

import json
from collections.abc import Container
from typing import Any

from nas_altcalc.routing.config import is_off
from nas_altcalc.routing.rules import LAYERS
from nas_altcalc.routing.wiring import STATE_KINDS

_CLIPS = {"clip_norm": "clip_value", "clip_value": "clip_norm"}


def overlay(base: Any, top: Any, key: tuple[str, ...] = ()) -> Any:
    """Return `base` with the settings of `top`, which win key by key at every depth. Neither tree is changed."""
    if not isinstance(top, dict):
        return base if top is None and isinstance(base, dict) and len(key) == 1 else top
    replaces_rules = key[:1] == ("routing",) and "channels" in top
    base = {} if replaces_rules else _branch(base, key[-1] if key else "", top)
    if key[-1:] == ("training",):
        # Naming one kind of clipping switches the other off, unless that is named too.
        base = base | {other: None for kind, other in _CLIPS.items() if not is_off(top.get(kind))}
    return base | {name: overlay(base.get(name), value, (*key, name)) for name, value in top.items()}


def with_value(tree: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    """Return a copy of `tree` in which the dotted `key` holds exactly `value`."""
    name, _, rest = key.partition(".")
    return tree | {name: with_value(_branch(tree.get(name), name, [rest]), rest, value) if rest else value}


def without(tree: dict[str, Any], key: str) -> dict[str, Any]:
    """Return a copy of `tree` that lacks the dotted `key`."""
    name, _, rest = key.partition(".")
    if rest:
        return tree | {name: without(tree.get(name, {}), rest)}
    return {other: value for other, value in tree.items() if other != name}


def writes(tree: dict[str, Any], key: str) -> bool:
    section, name = key.split(".")
    return isinstance(tree.get(section), dict) and name in tree[section]


def value_at(tree: dict[str, Any], key: str) -> Any:
    """Return the value of a dotted `key`, or raise `KeyError`. One rule for both states is the value of each."""
    node: Any = tree
    for name in key.split("."):
        if isinstance(node, dict) and name in node:
            node = node[name]
        elif name not in STATE_KINDS or key.startswith("architecture."):
            raise KeyError(name)
    return node


def _branch(old: Any, name: str, new_keys: Container[str]) -> dict[str, Any]:
    """Return the setting `name` as a mapping that `new_keys` can be written into.

    One rule for both states is spelt out first, so that setting one state's rule leaves the other's as it was.
    """
    if name in LAYERS and old is not None and _names_a_state(new_keys):
        return old if isinstance(old, dict) and _names_a_state(old) else dict.fromkeys(STATE_KINDS, old)
    return old if isinstance(old, dict) else {}


def _names_a_state(keys: Container[str]) -> bool:
    return any(kind in keys for kind in STATE_KINDS)


def changed_settings(old: Any, new: Any, key: str = "") -> dict[str, str]:
    """Return a phrase that says how two trees of settings differ, for each dotted key at which they do."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return {} if old == new else {key: f"{key} was {json.dumps(old)} and is now {json.dumps(new)}"}
    changes: dict[str, str] = {}
    for name in old | new:
        changes |= changed_settings(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    return changes

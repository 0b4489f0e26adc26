"""Checking a document against the settings, and finding its choices."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from nas_altcalc.messages import did_you_mean
from nas_altcalc.routing.config import Positive, Routing, Section
from nas_altcalc.space.choices import MAX_OPTIONS, MAX_STEPS, Choice, Options, Range
from nas_altcalc.space.document import Document, Key, dotted
from nas_altcalc.space.overlay import with_value
from nas_altcalc.space.settings import Constraints, SpaceSettings, without_repeats

SEARCHED_SECTIONS = ("architecture", "routing", "training")
_LITERAL_LISTS = {"rates", "channels"}  # under these keys a list is one value
_INVALID: Any = object()

Model = TypeVar("Model", bound=BaseModel)


class _WrittenRange(Section):
    low: float
    high: float
    log: bool = False
    step: Positive | None = None


def split_choices(document: Document) -> tuple[SpaceSettings, dict[str, Choice]]:
    """Return the settings with each choice at its typical value, and the choices. Raise on any mistake."""
    fixed = {name: value for name, value in document.tree.items() if value is not None}
    choices: dict[str, Choice] = {}
    for section in SEARCHED_SECTIONS:
        if not isinstance(fixed.get(section), dict):
            continue
        tree = dict(fixed.pop(section))
        context = _custom_rules(document, tree.pop("rules", None)) if section == "routing" else {}
        fixed |= context
        # Each value is checked alone, so that a mistake is reported at its own line.
        for key, written in _leaves(tree, (section,)):
            choice = _choice(document, key, written, context)
            if choice is None:
                continue
            fixed = with_value(fixed, dotted(key), choice.typical)
            if isinstance(choice, Range) or len(choice.values) > 1:
                choices[dotted(key)] = choice
    settings = _validate(document, SpaceSettings, fixed)
    document.raise_mistakes()
    assert settings is not None
    return settings, choices


def _custom_rules(document: Document, written: Any) -> dict[str, Any]:
    """Return the settings that hold the user's rules, beside which each use of a rule is checked."""
    if not isinstance(written or {}, dict):
        document.complain(("routing", "rules"), 'give each rule a name, as in `leaky: "0.5 * self + 0.5 * joint"`.')
        return {}
    rules = {}
    for name, text in (written or {}).items():
        # A faulty rule is reported once, here. Its uses are then checked against a stand-in.
        for expression in (text, "self"):
            if _validate(document, Routing, {"rules": {name: expression}}, ("routing",)):
                rules[name] = expression
                break
    return {"routing": {"rules": rules}}


def _is_range(value: Any) -> bool:
    return isinstance(value, dict) and not value.keys().isdisjoint({"low", "high"})


def _leaves(tree: dict[str, Any], key: Key) -> Iterator[tuple[Key, Any]]:
    for name, value in tree.items():
        if value and isinstance(value, dict) and not _is_range(value) and _LITERAL_LISTS.isdisjoint(value):
            yield from _leaves(value, (*key, name))
        else:
            yield (*key, name), value


def _choice(document: Document, key: Key, written: Any, context: dict[str, Any]) -> Choice | None:
    if _is_range(written):
        return _range(document, key, written)
    if not isinstance(written, list):
        value = _value(document, key, written, context)
        return None if value is _INVALID else Options((value,))
    if not written:
        document.complain(key, "the list of choices is empty. Give at least one value, or remove the key.")
        return None
    if len(written) > MAX_OPTIONS:
        document.complain(key, f"{len(written)} choices are over the limit of {MAX_OPTIONS}. Use a range.")
        return None
    values = [_value(document, (*key, index), item, context) for index, item in enumerate(written)]
    if _INVALID in values:
        return None
    return Options(tuple(without_repeats(values)))


def _range(document: Document, key: Key, written: dict[str, Any]) -> Choice | None:
    bounds = _validate(document, _WrittenRange, written, key)
    if bounds is None:
        return None
    low, high = (_value(document, (*key, end), written[end], {}, at=key) for end in ("low", "high"))
    if _INVALID in (low, high):
        return None
    whole = isinstance(low, int)
    step = bounds.step or (1 if whole else None)
    # A real-valued clamp would make the number of models infinite.
    if type(low) not in (int, float) or dotted(key) == "routing.cell_clamp":
        problem = "this key takes a list of choices, not a range."
    elif low > high:
        problem = f"the range is reversed: `low` ({low}) is above `high` ({high}). Swap them."
    elif bounds.log and low <= 0:
        problem = "a range with `log: true` needs `low` above 0."
    elif bounds.log and bounds.step:
        problem = "a range takes `log` or `step`, not both."
    elif whole and step and step % 1:
        problem = "this key takes whole numbers, so `step` must be one."
    elif step and (high - low) / step > MAX_STEPS:
        problem = f"the range is over the limit of {MAX_STEPS:,} steps. Give a larger `step`."
    else:
        choice = Range(low, high, bounds.log, step and type(low)(step))
        last = choice.nearest(high) if step else high
        return Options((low,)) if last == low else Range(low, last, choice.log, choice.step)
    document.complain(key, problem)
    return None


def _value(document: Document, key: Key, written: Any, context: dict[str, Any], at: Key | None = None) -> Any:
    """Return `written` in its normal form, as the value of the setting `at`, or else of `key` itself."""
    setting = dotted(at or key)
    try:
        node = SpaceSettings.model_validate(with_value(context, setting, written)).model_dump(mode="json")
    except ValidationError as errors:
        for error in errors.errors():
            location = _location(error)
            # A wrong key is reported where it was written, and a wrong value where the value was.
            wrong_key = error["type"] == "extra_forbidden"
            document.complain(location if wrong_key else key, _message(error, SpaceSettings, location))
        return _INVALID
    for name in setting.split("."):
        node = node.get(name, node) if isinstance(node, dict) else node  # equal rules are written as one
    return node


def _validate(document: Document, model: type[Model], tree: Any, key: Key = ()) -> Model | None:
    try:
        return model.model_validate(tree)
    except ValidationError as errors:
        for error in errors.errors():
            document.complain((*key, *_location(error)), _message(error, model, _location(error)))
        return None


def _location(error: Any) -> Key:
    return tuple(part for part in error["loc"] if part not in ("<scalar>", "<mapping>", "<name>", "[key]"))


def _message(error: Any, model: type[BaseModel], location: Key) -> str:
    kind, found = error["type"], error["input"]
    if kind == "extra_forbidden":
        return _unknown_key(model, location)
    if kind == "missing":
        return "this key is missing. Add it."
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if found is None:
        return "the value is missing. Write one, or remove the key."
    lists = _LITERAL_LISTS.intersection(location[2:])
    if isinstance(found, list | dict) and lists and kind != "too_short":
        name = min(lists)
        return (
            f"`{name}` is one fixed list, so a choice or a range cannot stand inside it. "
            f"To search it, list whole settings: [{{{name}: [...]}}, {{{name}: [...]}}]."
        )
    if isinstance(found, list) or _is_range(found):
        if kind == "too_short":
            return "the list is empty. Give at least one value."
        if location[:1] and location[0] in (*SEARCHED_SECTIONS, "rules"):
            return "a choice cannot stand here. Write one value."
        return "write one value. Lists and ranges are choices only under architecture, routing and training."
    if kind == "literal_error":
        expected = re.findall(r"'([\w+]+)'", error["ctx"]["expected"])
        return f"`{found}` is not known. {did_you_mean(str(found), expected)}"
    if kind == "model_type" and location[:1] == ("routing",) and type(found) in (int, float):
        return f'the number {found} is no rule. Write a name such as "007" in quotation marks.'
    if kind == "model_type":
        known = ", ".join(_model_at(model, location).model_fields)
        return f"`{found}` cannot stand here. Write keys under it: {known}."
    return f"{error['msg'].replace('Input should', 'the value should').split(', unable')[0]}, not `{found}`."


def _unknown_key(model: type[BaseModel], location: Key) -> str:
    name = str(location[-1])
    known = list(_model_at(model, location[:-1]).model_fields)
    if model is SpaceSettings:
        for section in (*SEARCHED_SECTIONS, "search", "resources"):
            if name in _model_at(model, (section,)).model_fields and location[0] != "final":
                return f"unknown key here. Move it under `{section}`."
        if name in Constraints.model_fields and "constraints" not in location:
            return "unknown key here. Move it under `search.constraints`."
        if len(location) == 1:
            known.append("preset")
    return f"unknown key. {did_you_mean(name, known)}"


def models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from models_in(argument)


def _model_at(model: type[BaseModel], location: Key) -> type[BaseModel]:
    for name in location:
        if name in model.model_fields:
            model = next(models_in(model.model_fields[str(name)].annotation), model)
    return model

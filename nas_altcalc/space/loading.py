"""From a file or a mapping to a checked space or training config, and back to a file."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from nas_altcalc.files import PathLike
from nas_altcalc.messages import InputError, note, require_format, suggest
from nas_altcalc.routing.config import FORMAT_VERSION, FULL_FORMAT, Config
from nas_altcalc.routing.fields import plain_word
from nas_altcalc.routing.registry import TASK_PREFIX
from nas_altcalc.routing.wiring import UNEVEN_HEADS, fingerprint
from nas_altcalc.space.document import Document, dotted, mapping_document, read_document, to_yaml
from nas_altcalc.space.effects import CAPTION_KEYS, NEEDS, idle_keys, why_unread
from nas_altcalc.space.fairness import as_written, made_fair, open_to_tuning
from nas_altcalc.space.overlay import overlay, without, writes
from nas_altcalc.space.presets import PRESETS
from nas_altcalc.space.settings import Search, SpaceSettings, is_file_name, listed
from nas_altcalc.space.space import WIRING_SECTIONS, Space, own_code_hashes
from nas_altcalc.space.validation import split_choices

Overrides = Mapping[str, Any] | None  # by dotted key
ConfigSource = PathLike | Mapping[str, Any] | Config
SpaceSource = ConfigSource | Space

_OVERRIDES = "--set"  # their place, in a message


def load_space(source: SpaceSource, overrides: Overrides = None) -> Space:
    """Read and check a space. `overrides` maps dotted keys, such as `training.epochs`, to values."""
    space = read_space(source, overrides)
    refuse_idle_keys(space)
    return space


def load_config(source: ConfigSource, overrides: Overrides = None, need_data: bool = False) -> Config:
    """Read and check one model's settings: from a file, a mapping, or the name of a preset."""
    return load_configs([source], overrides, need_data)[0]


def load_configs(sources: Sequence[ConfigSource], overrides: Overrides, need_data: bool = False) -> list[Config]:
    """Several models under the same overrides, each of which need have an effect on only one of them."""
    spaces = [read_config(source, overrides, need_data) for source in sources]
    overridden = _written_keys(mapping_document(overrides or {}, _OVERRIDES)).keys()
    read = {key for space in spaces for key in overridden - idle_keys(space, overridden).keys()}
    for space in spaces:
        refuse_idle_keys(replace(space, written_at={k: at for k, at in space.written_at.items() if k not in read}))
    return [space.written({}) for space in spaces]


def read_space(source: SpaceSource, overrides: Overrides = None, need_data: bool = True) -> Space:
    """`load_space`, short of `refuse_idle_keys`."""
    if isinstance(source, Space) and not overrides:
        return source
    return _read(source, overrides, need_data, is_space=True)


def read_config(source: ConfigSource, overrides: Overrides = None, need_data: bool = False) -> Space:
    """One model's settings as a space without choices, short of `refuse_idle_keys`."""
    return _read(_or_preset(source), overrides, need_data, is_space=False)


def refuse_idle_keys(space: Space, *, captions: bool = True, resuming: bool = False) -> None:
    """`captions` is False once the data is known to hold sequences. What has begun with such a key may go on."""
    reasons = idle_keys(space, space.written_at, captions)
    messages = [f"{space.written_at[key]}: {key}: this has no effect: {reason}." for key, reason in reasons.items()]
    if messages and not resuming:
        raise InputError("\n".join(f"{message} Remove the key." for message in messages))
    for message in messages:
        note(message)


def _read(source: SpaceSource, overrides: Overrides, need_data: bool, is_space: bool) -> Space:
    document, written_at = _document(source, overrides)
    space = _space(document, need_data, is_space)
    if not is_space:
        for key in space.choices:
            document.complain(
                tuple(key.split(".")),
                "a training config takes one value here, not a choice. `export` makes a config from a search.",
            )
        document.raise_mistakes()
        space.require_same_code(document.name)
    # A key of the file is no mistake where it is the overrides that take its effect away.
    suspects = idle_keys(space, [key for key, place in written_at.items() if place != _OVERRIDES], captions=False)
    if suspects and overrides:
        with suppress(InputError):  # the file may be complete only with them
            alone = _space(_document(source, None)[0], False, is_space)
            still_idle = idle_keys(alone, suspects, captions=alone.settings.data != space.settings.data)
            written_at = {key: at for key, at in written_at.items() if key not in suspects or key in still_idle}
    space = replace(space, written_at=written_at)
    try:
        space.distinct.count()
    except InputError as error:
        raise InputError(f"{document.name}: {error}") from None
    return space


def keys_left_out(source: ConfigSource, overrides: Overrides) -> set[str]:
    """Those of the recipe and the hidden size that neither a training config nor its preset writes."""
    tree, size = _document(_or_preset(source), overrides)[0].tree, "architecture.hidden_size"
    return {*open_to_tuning(tree), *([] if writes(tree, size) else [size])}


def _or_preset(source: ConfigSource) -> ConfigSource:
    if isinstance(source, str) and plain_word(source) in PRESETS and not Path(source).is_file():
        return {"preset": source, "name": plain_word(source)}
    return source


def with_baseline(space: Space, path: PathLike) -> Space:
    """`space`, whose `baseline(str(path))` is then the wiring of that training config."""
    return replace(space, own_baselines={**space.own_baselines, str(path): _wiring_in(Path(path))})


def _wiring_in(path: Path) -> dict[str, Any]:
    return load_config(path.expanduser()).model_dump(mode="json", include=set(WIRING_SECTIONS))


def config_yaml(config: Config, *, in_full: bool = False) -> str:
    """Without the keys that have no effect on this model, unless `in_full`."""
    tree, hashes = config.model_dump(mode="json"), own_code_hashes(config, {})
    if not in_full:
        short = _without_unread_keys(tree) | {"format_version": FORMAT_VERSION}
        # The clamp counts in every fingerprint, even where there is no cell to clamp.
        tree = short if fingerprint(Config.model_validate(short)) == fingerprint(config) else tree
    return to_yaml(tree | ({"source_hashes": hashes} if hashes else {}))


def _without_unread_keys(tree: dict[str, Any]) -> dict[str, Any]:
    space = Space(SpaceSettings.model_validate(tree | {"search": {"baselines": []}}), {})
    for key in _written_keys(mapping_document(tree, "")):
        if why_unread(space, key):
            tree = without(tree, key)
    return tree


def _written_keys(document: Document) -> dict[str, str]:
    """Those that may be without effect, each with its place. Of `language: {hidden: ring}`, it is the inner key."""
    places = {dotted(key): place for key, place in document.places.items() if all(isinstance(k, str) for k in key)}
    known = [key for key in places if key in (*NEEDS, *CAPTION_KEYS)]
    return {key: places[key] for key in known if not any(other.startswith(f"{key}.") for other in known)}


def _document(source: SpaceSource, overrides: Overrides) -> tuple[Document, dict[str, str]]:
    """The settings with their preset and overrides, and the place of each key that the user has written."""
    is_program_made = isinstance(source, Config)  # and so are its overrides, such as a space's `final`
    if isinstance(source, Space):
        tree = source.resolved() | {"search": source.search.model_dump(mode="json", exclude_unset=True)}
        source = reduce(without, source.left_out, tree)  # the overrides may change what is fair
    elif isinstance(source, Config):
        source = source.model_dump(mode="json")
    if isinstance(source, Mapping):
        document, folder = mapping_document(source, "settings"), Path()
    else:
        document, folder = read_document(Path(source)), Path(source).parent
        if document.tree.get("name") is None:
            document.tree["name"] = Path(source).stem
    require_format(document.tree.get("format_version", FORMAT_VERSION), FORMAT_VERSION, document.name)
    changes = mapping_document(overrides or {}, _OVERRIDES)
    version = document.tree.pop("format_version", None)
    written_at = {} if version == FULL_FORMAT else _written_keys(document)
    if version:  # `config_yaml` does not know the kind of data
        written_at = {key: place for key, place in written_at.items() if key not in CAPTION_KEYS}
    written_at |= {} if is_program_made else _written_keys(changes)
    _anchor_paths(document.tree, folder)
    _anchor_paths(changes.tree, Path())
    document.folder = Path() if "baselines" in _search_keys(changes.tree) else folder
    document.places |= {key: place for key, place in changes.places.items() if len(key) > 1}
    document.places |= {(key,): changes.name for key in changes.tree if key not in document.tree}

    preset = changes.tree.pop("preset", document.tree.pop("preset", None))
    base = PRESETS.get(plain_word(str(preset)), {})
    if preset is not None and not base:
        document.complain(("preset",), f"`{preset}` is not a preset. {suggest(str(preset), PRESETS)}")
    document.tree = overlay(overlay(_untuned(base, document.tree, changes.tree), document.tree), changes.tree)
    return document, written_at


def _untuned(preset: dict[str, Any], *trees: dict[str, Any]) -> dict[str, Any]:
    """A preset's value gives way to `search.tune`, as it does to any other key of the file."""
    with suppress(ValidationError):  # which is reported at its line
        tune = _search_keys(reduce(overlay, trees)).get("tune")
        return reduce(without, Search(tune=tune).tune, preset)
    return preset


def _anchor_paths(tree: dict[str, Any], folder: Path) -> None:
    """Makes them absolute: trials run in other working directories, and so may a resumed search."""

    def anchored(path: Any) -> Any:
        return str((folder / Path(path).expanduser()).resolve()) if isinstance(path, str) and path.strip() else path

    if isinstance(data := tree.get("data"), str) and not data.startswith(TASK_PREFIX):
        tree["data"] = "demo" if plain_word(data) == "demo" else anchored(data)
    if sources := listed(_search_keys(tree).get("start_from")):
        tree["search"] = tree["search"] | {"start_from": list(map(anchored, sources))}


def _search_keys(tree: dict[str, Any]) -> dict[str, Any]:
    return tree["search"] if isinstance(tree.get("search"), dict) else {}


def _own_baselines(document: Document, names: Iterable[str], copies: Any) -> dict[str, Any]:
    """A run keeps `copies` of their wirings, so that it needs the files no more."""
    wirings, stored = {}, {copy.pop("name", None): copy for copy in listed(copies) if isinstance(copy, dict)}
    for name in filter(is_file_name, names):
        try:
            wirings[name] = stored.get(name) or _wiring_in(document.folder / Path(name).expanduser())
        except InputError as error:
            document.complain(("search", "baselines"), str(error))
    document.raise_mistakes()
    return wirings


def _space(document: Document, need_data: bool, is_space: bool) -> Space:
    if need_data and not document.tree.get("data"):
        advice = "Name a file made by `prepare`, or `demo`: as `data:` in the file, or with --set data=FILE."
        document.complain(("data",), f"this key is missing. {advice}")
    hashes = document.tree.pop("source_hashes", None) or {}
    if not isinstance(hashes, dict):
        document.complain(("source_hashes",), "this key holds a hash for each class of your own. Remove it.")
    copies = document.tree.pop("own_baselines", None)
    settings, choices = split_choices(document)
    # A training config's own baselines are never trained, and may name that very file.
    wirings = _own_baselines(document, settings.search.baselines, copies) if is_space else {}
    space = Space(settings, choices, None, {name: str(value) for name, value in hashes.items()}, wirings)
    space = made_fair(space, document) if is_space else as_written(space)
    if space.search.match_parameters:
        key = ("search", "match_parameters")
        if "architecture.hidden_size" in space.choices:
            document.complain(key, "this sets the hidden size, so `architecture.hidden_size` cannot be a choice.")
        if space.search.constraints.max_parameters:
            document.complain(key, "this already fixes every model's size. Remove `max_parameters`.")
        document.raise_mistakes()
    heads = space.settings.architecture.attention_heads
    for name in space.search.baselines:
        kind = (PRESETS.get(name) or wirings.get(name, {})).get("architecture", {}).get("attention_kind")
        if kind == "multi_head" and space.settings.architecture.hidden_size % heads:
            document.complain(("search", "baselines"), f"for `{name}`, the first {UNEVEN_HEADS}, which is {heads}.")
    document.raise_mistakes()
    return space


def changed_settings(old: Any, new: Any, key: str = "") -> dict[str, str]:
    """For each dotted key at which two trees of settings differ, a phrase that says how."""
    if isinstance(old, dict) and isinstance(new, dict):
        below = (changed_settings(old.get(name), new.get(name), f"{key}.{name}".lstrip(".")) for name in old | new)
        return {key: phrase for changes in below for key, phrase in changes.items()}
    return {} if old == new else {key: f"{key} was {json.dumps(old)} and is now {json.dumps(new)}"}

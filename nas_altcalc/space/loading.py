"""From a file or a mapping to a checked space or training config, and back to a file.

What a file writes is obeyed, and what it leaves out is made fair.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from nas_altcalc.files import PathLike
from nas_altcalc.messages import InputError, did_you_mean, note, require_format
from nas_altcalc.routing.config import FORMAT_VERSION, FULL_FORMAT, SIZES, Config, plain_word
from nas_altcalc.routing.registry import TASK_PREFIX
from nas_altcalc.routing.wiring import UNEVEN_HEADS, fingerprint
from nas_altcalc.space.document import Document, dotted, mapping_document, read_document, to_yaml
from nas_altcalc.space.effects import CAPTION_KEYS, NEEDS, idle_keys, why_unread
from nas_altcalc.space.overlay import overlay, without, writes
from nas_altcalc.space.presets import PRESETS
from nas_altcalc.space.recipes import DECAY, OPTIMIZER, SCALE, TUNABLE
from nas_altcalc.space.settings import Search, SpaceSettings, is_file_name, listed
from nas_altcalc.space.space import WIRING_SECTIONS, Space, own_code_hashes
from nas_altcalc.space.validation import split_choices

Overrides = Mapping[str, Any] | None  # by dotted key
ConfigSource = PathLike | Mapping[str, Any] | Config
SpaceSource = ConfigSource | Space

_OVERRIDES = "--set"  # their location in a message
_FAIR_KEYS = (
    *TUNABLE,
    OPTIMIZER,
    "training.output_dropout",
    *("search.tune", "search.ranges_version", "search.match_parameters"),
)
_OUTPUT_KEYS = ("architecture.channels", "architecture.joint_lstm", "architecture.decoder")


def load_space(source: SpaceSource, overrides: Overrides = None) -> Space:
    """Read and check a space. `overrides` maps dotted keys, such as `training.epochs`, to values."""
    space = read_space(source, overrides)
    refuse_idle_keys(space)
    return space


def load_config(source: ConfigSource, overrides: Overrides = None, need_data: bool = False) -> Config:
    """Read and check one model's settings: from a file, a mapping, or the name of a preset."""
    return load_configs([source], overrides, need_data)[0]


def load_configs(sources: Sequence[ConfigSource], overrides: Overrides, need_data: bool = False) -> list[Config]:
    """Read several models under the same overrides. Each override must have an effect on at least one."""
    spaces = [read_config(source, overrides, need_data) for source in sources]
    overridden = _written_keys(mapping_document(overrides or {}, _OVERRIDES)).keys()
    effective = {key for space in spaces for key in overridden - idle_keys(space, overridden).keys()}
    for space in spaces:
        refuse_idle_keys(_excusing(space, effective))
    return [space.written({}) for space in spaces]


def read_space(source: SpaceSource, overrides: Overrides = None, need_data: bool = True) -> Space:
    """Do all that `load_space` does but `refuse_idle_keys`, which a caller can do once it knows the data."""
    if isinstance(source, Space) and not overrides:
        return source
    return _read(source, overrides, need_data, is_space=True)


def read_config(source: ConfigSource, overrides: Overrides = None, need_data: bool = False) -> Space:
    """Read one model's settings as a space without choices. The caller does `refuse_idle_keys`."""
    return _read(_or_preset(source), overrides, need_data, is_space=False)


def refuse_idle_keys(space: Space, *, captions: bool = True, resuming: bool = False) -> None:
    """Refuse keys that have no effect, or only warn when `resuming`. `captions` is False for sequence data."""
    reasons = idle_keys(space, space.written_at, captions)
    messages = [f"{space.written_at[key]}: {key}: this has no effect: {reason}." for key, reason in reasons.items()]
    if messages and not resuming:
        raise InputError("\n".join(f"{message} Remove the key." for message in messages))
    for message in messages:
        note(message)


def _read(source: SpaceSource, overrides: Overrides, need_data: bool, is_space: bool) -> Space:
    document, written_at = _document(source, overrides)
    space = replace(_space(document, need_data, is_space), written_at=written_at)
    if not is_space:
        message = "a training config takes one value here, not a choice. `export` makes a config from a search."
        for key in space.choices:
            document.complain(tuple(key.split(".")), message)
        document.raise_mistakes()
        space.require_same_code(document.name)
    if overrides:
        space = _excusing(space, _made_idle_by_overrides(space, source, is_space))
    try:
        space.distinct.count()
    except InputError as error:
        raise InputError(f"{document.name}: {error}") from None
    return space


def _made_idle_by_overrides(space: Space, source: SpaceSource, is_space: bool) -> Set[str]:
    """Return the file's keys that would have an effect without the overrides. They are no mistake."""
    in_file = [key for key, location in space.written_at.items() if location != _OVERRIDES]
    idle = idle_keys(space, in_file, captions=False)
    if not idle:
        return set()
    try:
        alone = _space(_document(source, None)[0], need_data=False, is_space=is_space)
    except InputError:  # the file may be complete only with the overrides
        return set()
    return idle.keys() - idle_keys(alone, idle, captions=alone.settings.data != space.settings.data).keys()


def _excusing(space: Space, keys: Set[str]) -> Space:
    """Return the space with these keys exempt from `refuse_idle_keys`."""
    return replace(space, written_at={key: line for key, line in space.written_at.items() if key not in keys})


def keys_left_out(source: ConfigSource, overrides: Overrides) -> set[str]:
    """Return those of the recipe's keys and the hidden size that neither a training config nor its preset writes."""
    document, _ = _document(_or_preset(source), overrides)
    keys = set(open_to_tuning(document.tree))
    if not writes(document.tree, "architecture.hidden_size"):
        keys.add("architecture.hidden_size")
    return keys


def _or_preset(source: ConfigSource) -> ConfigSource:
    if isinstance(source, str) and plain_word(source) in PRESETS and not Path(source).is_file():
        return {"preset": source, "name": plain_word(source)}
    return source


def with_baseline(space: Space, path: PathLike) -> Space:
    """Return a space whose `baseline(str(path))` is the wiring of that training config."""
    return replace(space, own_baselines={**space.own_baselines, str(path): _wiring_in(Path(path))})


def _wiring_in(path: Path) -> dict[str, Any]:
    return load_config(path.expanduser()).model_dump(mode="json", include=set(WIRING_SECTIONS))


def config_yaml(config: Config, *, in_full: bool = False) -> str:
    """Write a config. Unless `in_full`, leave out the keys that have no effect on this model."""
    tree, hashes = config.model_dump(mode="json"), own_code_hashes(config, {})
    if not in_full:
        short = _without_unread_keys(tree) | {"format_version": FORMAT_VERSION}
        # The clamp counts in every fingerprint, even where there is no cell to clamp.
        if fingerprint(Config.model_validate(short)) == fingerprint(config):
            tree = short
    if hashes:
        tree["source_hashes"] = hashes
    return to_yaml(tree)


def _without_unread_keys(tree: dict[str, Any]) -> dict[str, Any]:
    space = Space(SpaceSettings.model_validate(tree | {"search": {"baselines": []}}), {})
    for key in _written_keys(mapping_document(tree, "")):
        if why_unread(space, key):
            tree = without(tree, key)
    return tree


def _written_keys(document: Document) -> dict[str, str]:
    """Return the location of each key that might have no effect. Of `language: {hidden: ring}`, take the inner key."""
    locations = {
        dotted(key): location
        for key, location in document.locations.items()
        if all(isinstance(part, str) for part in key)
    }
    known = [key for key in locations if key in (*NEEDS, *CAPTION_KEYS)]
    return {key: locations[key] for key in known if not any(other.startswith(f"{key}.") for other in known)}


def _document(source: SpaceSource, overrides: Overrides) -> tuple[Document, dict[str, str]]:
    """Return the settings with their preset and overrides, and the location of each key that the user wrote."""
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
        written_at = {key: location for key, location in written_at.items() if key not in CAPTION_KEYS}
    if not is_program_made:
        written_at |= _written_keys(changes)
    _anchor_paths(document.tree, folder)
    _anchor_paths(changes.tree, Path())
    document.folder = Path() if "baselines" in _search_keys(changes.tree) else folder
    document.locations |= {key: location for key, location in changes.locations.items() if len(key) > 1}
    document.locations |= {(key,): changes.name for key in changes.tree if key not in document.tree}

    preset = changes.tree.pop("preset", document.tree.pop("preset", None))
    base = PRESETS.get(plain_word(str(preset)), {})
    if preset is not None and not base:
        document.complain(("preset",), f"`{preset}` is not a preset. {did_you_mean(str(preset), PRESETS)}")
    document.tree = overlay(overlay(_untuned(base, document.tree, changes.tree), document.tree), changes.tree)
    return document, written_at


def _untuned(preset: dict[str, Any], *trees: dict[str, Any]) -> dict[str, Any]:
    """Drop the preset's values that `search.tune` names, since any key of the file wins over its preset."""
    with suppress(ValidationError):  # which is reported at its line
        tune = _search_keys(reduce(overlay, trees)).get("tune")
        return reduce(without, Search(tune=tune).tune, preset)
    return preset


def _anchor_paths(tree: dict[str, Any], folder: Path) -> None:
    """Make the paths absolute: trials run in other working directories, and so may a resumed search."""

    def anchored(path: Any) -> Any:
        return str((folder / Path(path).expanduser()).resolve()) if isinstance(path, str) and path.strip() else path

    data = tree.get("data")
    if isinstance(data, str) and not data.startswith(TASK_PREFIX):
        tree["data"] = "demo" if plain_word(data) == "demo" else anchored(data)
    sources = listed(_search_keys(tree).get("start_from"))
    if sources:
        tree["search"] = tree["search"] | {"start_from": list(map(anchored, sources))}


def _search_keys(tree: dict[str, Any]) -> dict[str, Any]:
    return tree["search"] if isinstance(tree.get("search"), dict) else {}


def _baseline_wirings(document: Document, names: Iterable[str], copies: Any) -> dict[str, Any]:
    """Return the wirings of the baselines that are files. A run keeps `copies`, and so needs the files no more."""
    stored = {copy.pop("name", None): copy for copy in listed(copies) if isinstance(copy, dict)}
    wirings = {}
    for name in filter(is_file_name, names):
        try:
            wirings[name] = stored.get(name) or _wiring_in(document.folder / Path(name).expanduser())
        except InputError as error:
            document.complain(("search", "baselines"), str(error))
    document.raise_mistakes()
    return wirings


def _space(document: Document, need_data: bool, is_space: bool) -> Space:
    """Validate a document as a space, or as a training config."""
    if need_data and not document.tree.get("data"):
        advice = "Name a file made by `prepare`, or `demo`: as `data:` in the file, or with --set data=FILE."
        document.complain(("data",), f"this key is missing. {advice}")
    hashes = document.tree.pop("source_hashes", None) or {}
    if not isinstance(hashes, dict):
        document.complain(("source_hashes",), "this key holds a hash for each class of your own. Remove it.")
    copies = document.tree.pop("own_baselines", None)
    settings, choices = split_choices(document)
    space = Space(settings, choices, recorded_hashes={name: str(value) for name, value in hashes.items()})
    if not is_space:  # a training config's baselines are never trained, and may name that very file
        return as_written(space)

    wirings = _baseline_wirings(document, settings.search.baselines, copies)
    space = made_fair(replace(space, own_baselines=wirings), document)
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


def made_fair(space: Space, document: Document) -> Space:
    """Give each tuned key a range, and settle `search.tune` and `search.match_parameters` for this space."""
    search = space.search
    left_out = frozenset(key for key in _FAIR_KEYS if not writes(document.tree, key))
    tuned = _tuned_by_default(space, document) if "search.tune" in left_out else search.tune
    has_built_in_decay = DECAY in tuned and DECAY in left_out
    is_adamw = OPTIMIZER not in space.choices and space.settings.training.optimizer == "adamw"
    if has_built_in_decay and OPTIMIZER not in left_out and not is_adamw:
        document.complain(("training", "optimizer"), "`search.tune` tunes the weight decay of AdamW. Remove one.")
    for key in tuned:
        if key not in left_out and key not in space.choices:
            document.complain(tuple(key.split(".")), "this value is fixed, and `search.tune` names it too. Remove one.")
    document.raise_mistakes()

    optimizer = {OPTIMIZER: "adamw"} if has_built_in_decay else {}
    untuned = space.written(optimizer)  # the best guess of the rate depends on the optimiser
    ranges = {key: search.ranges.of(key, untuned) for key in tuned if key in left_out}
    typical = space.written({key: choice.typical for key, choice in ranges.items()} | optimizer)
    settings = space.settings.model_copy(update={"architecture": typical.architecture, "training": typical.training})
    fair = replace(space, settings=settings, choices={**space.choices, **ranges}, left_out=left_out)
    studies_size = (
        any(f"architecture.{size}" in space.choices for size in SIZES)
        or "parameters" in search.objectives
        or search.constraints.max_parameters
    )
    if studies_size and "search.match_parameters" in left_out:
        return _with_search(fair, tune=tuned, match_parameters=None)
    return _with_search(fair, tune=tuned)


def open_to_tuning(tree: dict[str, Any]) -> list[str]:
    """Return the recipe's keys that `tree` leaves out. A decay is tuned only if the optimiser is left out too."""
    return [key for key in TUNABLE if not writes(tree, key) and not (key == DECAY and writes(tree, OPTIMIZER))]


def _tuned_by_default(space: Space, document: Document) -> tuple[str, ...]:
    keys = set(open_to_tuning(document.tree)).intersection(space.search.ranges.keys)
    if space.settings.architecture.readout == "normalised" and "architecture.readout" not in space.choices:
        keys.discard(SCALE)  # which then makes next to no difference
    if DECAY not in open_to_tuning(space.final):
        keys.discard(DECAY)
    return tuple(key for key in TUNABLE if key in keys)


def as_written(space: Space) -> Space:
    """Switch fairness off, since a training config is one model."""
    return _with_search(space, tune=(), match_parameters=None, baselines=())


def _with_search(space: Space, **keys: Any) -> Space:
    return replace(space, settings=space.settings.model_copy(update={"search": space.search.model_copy(update=keys)}))


def warn_of_tilted_space(space: Space) -> None:
    if space.settings.training.output_dropout != "paper" or "training.output_dropout" in space.choices:
        return
    configs = [*space.each_value(_OUTPUT_KEYS), *map(space.baseline, space.search.baselines)]
    if len({config.architecture.outputs for config in configs}) > 1:
        note(
            "`training.output_dropout: paper`, from the file or its preset, drops more of a model's outputs the more "
            "it has, and none of a single one. In brief trainings that favours models with one output, such as "
            "up_down. To compare wirings alone, set it to `none` or to one rate for all."
        )

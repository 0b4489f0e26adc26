"""Cells, merges, decoders and tasks by name: this package's, those registered in Python, and entry points.

A name is only ever looked up here. So a file can choose among the code that the user has installed or registered,
and cannot bring any of its own.
"""

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal, TypeVar

from nas_altcalc.messages import InputError, suggest
from nas_altcalc.routing.source_hash import source_hash

Kind = Literal["cell", "merge", "decoder", "task"]
Class = TypeVar("Class", bound=type)

# These are no modules of their own: the core runs the LSTM on stacked weights, and the matrices hold a linear merge.
ROUTED = ("two_layer", "single")
_BASE_CLASSES = {"cell": "Cell", "merge": "Merge", "decoder": "Decoder", "task": "SequenceTask"}
IN_THE_CORE: dict[Kind, tuple[str, ...]] = {"cell": ("lstm",), "merge": ("sum", "mean"), "decoder": ROUTED, "task": ()}
# These are loaded when first named, as entry points are, since they import torch.
_BUILT_IN: dict[Kind, dict[str, str]] = {
    "cell": {"gru": "GRU", "layer_norm_lstm": "LayerNormLSTM", "mogrifier": "Mogrifier", "slstm": "SLSTM"},
    "merge": {"max": "Max", "learned": "Learned", "concat": "Concat"},
    "decoder": {"transformer": "Transformer"},
    "task": {},
}
_MAX_STATES = 16
TASK_PREFIX = "task:"  # before a registered task's name, where a data file's would stand


@dataclass(frozen=True)
class Registered:
    name: str
    module: Any  # a subclass of `nas_altcalc.Cell`, `Merge`, `Decoder` or `SequenceTask`

    @property
    def kind(self) -> Kind:
        return self.module.kind

    @property
    def summary(self) -> str:
        """The class's docstring."""
        return inspect.cleandoc(self.module.__doc__ or "").replace("\n\n", "\n")

    @cached_property
    def source_hash(self) -> str:
        return source_hash(self.module)


_registered: dict[tuple[Kind, str], Registered] = {}
_stand_ins: ContextVar[tuple[Registered, ...]] = ContextVar("stand_ins", default=())


def built_in_names(kind: Kind) -> tuple[str, ...]:
    return *IN_THE_CORE[kind], *_BUILT_IN[kind]


def is_built_in(kind: Kind, name: str) -> bool:
    return name in built_in_names(kind)


def register(name: str) -> Any:
    """A decorator for a subclass of `Cell`, `Merge`, `Decoder` or `SequenceTask`, after which settings may use `name`.

    Registering a name again replaces the earlier class, as running a notebook's cell again should.
    """
    if not (isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_]{0,59}", name)):
        raise InputError(
            f"{name!r} cannot name a class of your own. Write up to 60 small letters, digits and underscores, "
            'as in `@register("my_cell")`.'
        )

    def add(module: Class) -> Class:
        check_class(module)
        entry = Registered(name, module)
        if is_built_in(entry.kind, name):
            raise InputError(f"`{name}` is a built-in {entry.kind}. Choose another name.")
        _registered[entry.kind, name] = entry
        return module

    return add


def check_class(module: Any, kind: Kind | None = None) -> None:
    if not isinstance(module, type) or getattr(module, "kind", None) not in ([kind] if kind else IN_THE_CORE):
        bases = " or ".join(f"`nas_altcalc.{_BASE_CLASSES[part]}`" for part in ([kind] if kind else IN_THE_CORE))
        raise InputError(f"{module!r} must be a subclass of {bases}.")
    states, gain = getattr(module, "states", 1), getattr(module, "gain", None)
    if type(states) is not int or not 1 <= states <= _MAX_STATES:
        raise InputError(f"`{module.__name__}.states` must be a whole number from 1 to {_MAX_STATES}, not {states!r}.")
    if gain is not None and not (type(gain) in (int, float) and 0 <= gain <= 1000):
        raise InputError(f"`{module.__name__}.gain` must be None or a number from 0 to 1,000, not {gain!r}.")


@contextmanager
def standing_in(entries: Iterable[Registered]) -> Iterator[None]:
    """Within it, `lookup` gives these in place of the user's classes. They describe a class, and cannot be built."""
    token = _stand_ins.set(tuple(entries))
    try:
        yield
    finally:
        _stand_ins.reset(token)


def lookup(kind: Kind, name: str) -> Registered:
    """Raises `InputError` if there is none. Only the entry point of this name is imported."""
    for entry in _stand_ins.get():
        if (entry.kind, entry.name) == (kind, name):
            return entry
    if (kind, name) not in _registered:
        point = _entry_point(kind, name)
        try:
            check_class(module := point.load(), kind)
        except Exception as error:
            raise InputError(
                f"the {kind} `{name}` is installed as `{point.value}`, which fails to load: "
                f"{type(error).__name__}: {str(error).rstrip('.')}. Fix that package."
            ) from error
        _registered[kind, name] = Registered(name, module)
    return _registered[kind, name]


def _entry_point(kind: Kind, name: str) -> EntryPoint:
    group = f"nas_altcalc.{kind}s"
    if name in _BUILT_IN[kind]:
        return EntryPoint(name, f"nas_altcalc.nn.{kind}s:{_BUILT_IN[kind][name]}", group)
    installed = entry_points(group=group)
    found = sorted({point.value: point for point in installed.select(name=name)}.items())
    if len(found) > 1:
        places = " and ".join(f"`{value}`" for value, _ in found)
        raise InputError(f"the {kind} `{name}` is installed twice, as {places}. Uninstall one.")
    if not found:
        own = [known for its_kind, known in _registered if its_kind == kind]
        known = dict.fromkeys([*built_in_names(kind), *own, *sorted(installed.names)])
        hint = f"{suggest(name, known)} " if known else ""
        raise InputError(
            f"`{name}` is not known. {hint}If it is a {kind} of your own, install its package, "
            "register it in Python, or begin the command with `nas-altcalc --import FILE.py`."
        )
    return found[0][1]


def own_entries() -> list[Registered]:
    """The users' classes that this process knows."""
    return [entry for key, entry in _registered.items() if not is_built_in(*key)]


def adopt(entry: Registered) -> None:
    """Takes over one of another process's `own_entries`."""
    _registered[entry.kind, entry.name] = entry


def source_hashes(names: Mapping[Kind, Iterable[str]]) -> dict[str, str]:
    """For those of the `names` of each kind that are the user's, as in `{"cell_peephole": "3f9a61c07b2e"}`."""
    own = [(kind, name) for kind in names for name in names[kind] if not is_built_in(kind, name)]
    return {f"{kind}_{name}": lookup(kind, name).source_hash for kind, name in own}

"""Cells, merges, decoders and tasks by name: this package's, those registered in Python, and entry points.

A name is only ever looked up here. So a file can choose among the code that the user has installed or registered,
and cannot bring any of its own.
"""

import ast
import hashlib
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from types import CodeType, FunctionType
from typing import Any, Literal, TypeVar

from nas_altcalc.messages import InputError, did_you_mean

Kind = Literal["cell", "merge", "decoder", "task"]
Class = TypeVar("Class", bound=type)

ROUTED = ("two_layer", "single")  # the decoders that are made of routed LSTMs
_BASE_CLASSES = {"cell": "Cell", "merge": "Merge", "decoder": "Decoder", "task": "SequenceTask"}
# These have no class: the core runs the LSTM on stacked weights, and the matrices hold a linear merge.
IN_THE_CORE: dict[Kind, tuple[str, ...]] = {"cell": ("lstm",), "merge": ("sum", "mean"), "decoder": ROUTED, "task": ()}
# These are loaded when first named, as entry points are, since they import torch.
_BUILT_IN: dict[Kind, dict[str, str]] = {
    "cell": {"gru": "GRU", "layer_norm_lstm": "LayerNormLSTM", "mogrifier": "Mogrifier", "slstm": "SLSTM"},
    "merge": {"max": "Max", "learned": "Learned", "concat": "Concat"},
    "decoder": {"transformer": "Transformer"},
    "task": {},
}
_MAX_STATES = 16
_CONSTANTS = (bool, int, float, str, bytes, type(None))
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
    kinds = [kind] if kind else list(_BASE_CLASSES)
    if not isinstance(module, type) or getattr(module, "kind", None) not in kinds:
        bases = " or ".join(f"`nas_altcalc.{_BASE_CLASSES[allowed]}`" for allowed in kinds)
        raise InputError(f"{module!r} must be a subclass of {bases}.")
    states, gain = getattr(module, "states", 1), getattr(module, "gain", None)
    if type(states) is not int or not 1 <= states <= _MAX_STATES:
        raise InputError(f"`{module.__name__}.states` must be a whole number from 1 to {_MAX_STATES}, not {states!r}.")
    if gain is not None and not (type(gain) in (int, float) and 0 <= gain <= 1000):
        raise InputError(f"`{module.__name__}.gain` must be None or a number from 0 to 1,000, not {gain!r}.")


@contextmanager
def standing_in(entries: Iterable[Registered]) -> Iterator[None]:
    """Make `lookup` return these instead of the user's classes. They describe a class, and cannot be built."""
    token = _stand_ins.set(tuple(entries))
    try:
        yield
    finally:
        _stand_ins.reset(token)


def lookup(kind: Kind, name: str) -> Registered:
    """Return the class of that name, or raise `InputError`. No other entry point is imported."""
    for entry in _stand_ins.get():
        if (entry.kind, entry.name) == (kind, name):
            return entry
    if (kind, name) not in _registered:
        point = _entry_point(kind, name)
        try:
            module = point.load()
            check_class(module, kind)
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
    found = {point.value: point for point in installed.select(name=name)}
    if len(found) > 1:
        targets = " and ".join(f"`{value}`" for value in sorted(found))
        raise InputError(f"the {kind} `{name}` is installed twice, as {targets}. Uninstall one.")
    if not found:
        registered = [entry.name for (entry_kind, _), entry in _registered.items() if entry_kind == kind]
        known = dict.fromkeys([*built_in_names(kind), *registered, *sorted(installed.names)])
        hint = f"{did_you_mean(name, known)} " if known else ""
        raise InputError(
            f"`{name}` is not known. {hint}If it is a {kind} of your own, install its package, "
            "register it in Python, or begin the command with `nas-altcalc --import FILE.py`."
        )
    return found.popitem()[1]


def own_entries() -> list[Registered]:
    """Return the user's classes that this process knows."""
    return [entry for key, entry in _registered.items() if not is_built_in(*key)]


def adopt(entry: Registered) -> None:
    """Register a class that another process has sent."""
    _registered[entry.kind, entry.name] = entry


def source_hashes(names: Mapping[Kind, Iterable[str]]) -> dict[str, str]:
    """Hash those of the named classes that are the user's, as in `{"cell_peephole": "3f9a61c07b2e"}`."""
    custom = [(kind, name) for kind in names for name in names[kind] if not is_built_in(kind, name)]
    return {f"{kind}_{name}": lookup(kind, name).source_hash for kind, name in custom}


def source_hash(cls: type) -> str:
    """Hash what a user's class computes, so that an edited cell is a new model.

    The hash covers the class, and the functions, classes and constants of its package that it names, at any depth.
    Comments, docstrings and layout do not count.
    """
    return hashlib.sha256("\n".join(_texts(cls, package_of(cls), set())).encode()).hexdigest()[:12]


def package_of(value: Any) -> str:
    name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    return (name or "").partition(".")[0]


def _texts(value: Any, package: str, seen: set[int]) -> Iterator[str]:
    value = inspect.unwrap(value.fget if isinstance(value, property) and value.fget else value)
    if isinstance(value, _CONSTANTS):
        yield repr(value)
    elif id(value) not in seen:
        seen.add(id(value))
        in_package = package_of(value) == package
        if isinstance(value, FunctionType) and in_package:
            yield _source(value)
        elif isinstance(value, type | FunctionType) or inspect.isbuiltin(value):
            yield "" if in_package else value.__name__
        for name, part in _parts(value, in_package):
            yield name
            yield from _texts(part, package, seen)


def _parts(value: Any, in_package: bool) -> list[tuple[str, Any]]:
    """Return what `value` is made of or refers to, by name."""
    if isinstance(value, list | tuple | dict):
        return [(str(key), part) for key, part in (value.items() if isinstance(value, dict) else enumerate(value))]
    if isinstance(value, type) and in_package:
        # Python and pickle add attributes such as `__firstlineno__`, which say nothing of the calculation.
        members = [item for item in vars(value).items() if not item[0].startswith("__") or inspect.isroutine(item[1])]
        return [*(("base", base) for base in value.__bases__), *sorted(members)]
    if isinstance(value, FunctionType) and in_package:
        names = {name for code in _nested(value.__code__) for name in code.co_names}
        found = {name: value.__globals__[name] for name in names & value.__globals__.keys()}
        for name, module in list(found.items()):
            if inspect.ismodule(module) and package_of(module) == package_of(value):
                found |= {f"{name}.{used}": vars(module)[used] for used in names & vars(module).keys()}
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        found |= {name: cell.cell_contents for name, cell in cells} | (value.__kwdefaults__ or {})
        return [*sorted(found.items()), *(("default", default) for default in value.__defaults__ or ())]
    return []


def _source(function: FunctionType) -> str:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):  # typed at a prompt, or a lambda within a longer statement: the bytecode stands in
        codes = list(_nested(function.__code__))
        constants = [item for code in codes for item in code.co_consts if isinstance(item, (*_CONSTANTS, tuple))]
        constants = [constant for constant in constants if constant is None or constant is not function.__doc__]
        return repr([constants, [(code.co_code, code.co_names) for code in codes]])
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.unparse(tree)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)

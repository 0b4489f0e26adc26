"""A hash of what a user's class computes, so that an edited cell is a new model."""

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

_CONSTANTS = (bool, int, float, str, bytes, type(None))


def source_hash(cls: type) -> str:
    """Covers the class, and the functions, classes and constants of its own package that it names, at any depth.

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
        own = package_of(value) == package
        if isinstance(value, FunctionType) and own:
            yield _source(value)
        elif isinstance(value, type | FunctionType) or inspect.isbuiltin(value):
            yield "" if own else value.__name__
        for name, part in _parts(value, own):
            yield name
            yield from _texts(part, package, seen)


def _parts(value: Any, own: bool) -> list[tuple[str, Any]]:
    """What `value` is made of or refers to, by name."""
    if isinstance(value, list | tuple | dict):
        return [(str(key), part) for key, part in (value.items() if isinstance(value, dict) else enumerate(value))]
    if isinstance(value, type) and own:
        # Python and pickle add attributes such as `__firstlineno__`, which say nothing of the calculation.
        members = [item for item in vars(value).items() if not item[0].startswith("__") or inspect.isroutine(item[1])]
        return [*(("base", base) for base in value.__bases__), *sorted(members)]
    if isinstance(value, FunctionType) and own:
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

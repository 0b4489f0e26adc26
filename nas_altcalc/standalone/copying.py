"""Copying classes out of their modules, with the top-level statements that they need and no others.

Each module of the user's stays a module, so that its names can replace no others. What is needed of this package is
joined into one module. Libraries are imported as they were.
"""

import ast
import inspect
import keyword
import re
import symtable
import sys
from collections import defaultdict
from collections.abc import Iterator
from importlib import import_module
from importlib.util import resolve_name
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

from nas_altcalc.messages import InputError
from nas_altcalc.routing.registry import package_of

PACKAGE = "nas_altcalc"
_STAND_INS = {
    "dropout": 'def dropout(x, *settings, **options):\n    """Nothing is dropped outside training."""\n    return x',
    "register": 'def register(name):\n    """Nothing is looked up by name here."""\n    return lambda cls: cls',
}
_LIBRARIES = {"torch", *sys.stdlib_module_names}  # wherever they lie
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_IMPORTS = ast.Import | ast.ImportFrom


class Copies:
    """New modules, which import one another as those of one package do."""

    def __init__(self) -> None:
        self._names: dict[ModuleType, str] = {}  # of the copy of each module
        self._imports: dict[str, set[str]] = defaultdict(set)  # these two are by the name of the copy
        self._statements: dict[str, dict[tuple[int, int], str]] = defaultdict(dict)
        self._parsed: dict[ModuleType, tuple[str, list[ast.stmt]]] = {}
        self._needed: set[tuple[ModuleType, str]] = set()
        self._packages = {PACKAGE}  # which are copied even if they are installed

    def add(self, value: Any) -> tuple[str, str]:
        """Copies a class or a function. Returns the name of its new module, and its name there."""
        self._packages.add(package_of(value))
        module = sys.modules.get(value.__module__)
        names = [name for name, known in vars(module).items() if known is value] if module else []
        if not module or not names:
            raise InputError(f"`{value.__qualname__}` cannot be copied. Give it a name at the top level of its file.")
        self._need(module, names[0])
        return self._name_of(module), names[0]

    def imports(self, name: str) -> set[str]:
        return self._imports[name]

    def statements(self, name: str) -> list[str]:
        return [text for _, text in sorted(self._statements[name].items())]

    def sources(self) -> dict[str, str]:
        """Returns the source of each new module, by its name."""
        sources = {}
        for name in dict.fromkeys(self._names.values()):
            imports = sorted(self.imports(name), key=lambda statement: ("__future__" not in statement, statement))
            sources[name] = _spaced([*imports, *self.statements(name)])
        return sources

    def _need(self, module: ModuleType, name: str) -> None:
        if (module, name) in self._needed:
            return
        self._needed.add((module, name))
        value = vars(module).get(name)
        if package_of(module) == PACKAGE:
            self._need_of_this_package(module, name)
        elif inspect.ismodule(value) and value.__name__ == f"{module.__name__}.{name}":
            self._imports[self._name_of(module)].add(_aliased(f"from . import {self._name_of(value)}", name))
        else:
            self._copy_statements(module, name)

    def _need_of_this_package(self, module: ModuleType, name: str) -> None:
        value, self._names[module] = getattr(module, name), PACKAGE
        if name in _STAND_INS:
            self._statements[PACKAGE][-1, list(_STAND_INS).index(name)] = _STAND_INS[name]
        elif module.__name__ != PACKAGE:  # the package itself defines nothing, and loads its names lazily
            self._copy_statements(module, name)
        elif value is InputError or value.__module__.startswith(f"{PACKAGE}.nn."):  # a public name
            self.add(value)
        else:  # a command, which must not run again when the copy is imported
            raise InputError(
                f"A class of your own depends on a statement that uses `{PACKAGE}.{name}`, which a standalone model "
                "lacks. Give the class constants that are set apart from that statement."
            )

    def _copy_statements(self, module: ModuleType, name: str) -> None:
        source, statements = self._parse(module)
        copy = self._name_of(module)
        for index, statement in enumerate(statements):
            if not _contributes(statement, name, module):
                continue
            if isinstance(statement, _IMPORTS):
                lines = self._imported(module, statement, only=name)
                if copy == PACKAGE:
                    self._imports[copy].update(lines)
                elif lines:  # the order counts, since a later statement may bind the name again
                    known = self._statements[copy].get((0, index), "").splitlines()
                    self._statements[copy][0, index] = "\n".join(sorted({*known, *lines}))
            else:
                text = self._copied(module, statement, source)
                # In the joined module, a statement follows those of the modules that it needs.
                position = (len(self._statements[copy]), 0) if copy == PACKAGE else (0, index)
                if copy != PACKAGE or text not in self._statements[copy].values():
                    self._statements[copy][position] = text

    def _copied(self, module: ModuleType, statement: ast.stmt, source: str) -> str:
        """Copies all that a statement uses, and returns its text."""
        for name in sorted(_globals_read(statement) & vars(module).keys()):
            self._need(module, name)
        first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])
        lines = source.split("\n")[first - 1 : statement.end_lineno]
        if not hasattr(statement, "body") and ";" in "".join(lines):  # it may share its line with others
            lines = [ast.unparse(statement)]
        inner_imports = [node for node in ast.walk(statement) if isinstance(node, _IMPORTS)]
        known = dict(vars(module))
        for inner in sorted(inner_imports, key=lambda inner: -inner.lineno):
            if any(self._is_copied(origin) for origin in _origins(module, inner)):
                exec(ast.unparse(inner), known)
                start, end = inner.lineno - first, (inner.end_lineno or inner.lineno) - first
                redirected = "; ".join(self._imported(module, inner))
                before, after = lines[start][: inner.col_offset], lines[end][inner.end_col_offset :]
                lines[start : end + 1] = [before + redirected + after]
        text = "\n".join(lines)
        for node in ast.walk(statement):
            if not isinstance(node, ast.Attribute):
                continue
            parent = _module_at(node.value, known)
            if parent is None or not self._is_copied(parent):
                continue
            if package_of(parent) != PACKAGE:
                self._need(parent, node.attr)
            elif not _module_at(node, known):  # `nas_altcalc.nn.cells.GRU` becomes `nas_altcalc.GRU`
                self._need(parent, node.attr)
                text = text.replace(ast.unparse(node), f"{_root(node)}.{node.attr}")
        return text

    def _imported(self, module: ModuleType, statement: ast.Import | ast.ImportFrom, only: str = "") -> list[str]:
        """Splits an import into one for each name, or for `only` that name. Imports of copies become relative."""
        lines = []
        for alias, origin in zip(statement.names, _origins(module, statement), strict=True):
            name = only if alias.name == "*" else alias.name
            bound = only if alias.name == "*" else _bound_by(alias)
            if only and bound != only:
                continue
            value = vars(origin).get(name) if origin else None
            if not (origin and self._is_copied(origin)):
                start = f"from {statement.module} import" if isinstance(statement, ast.ImportFrom) else "import"
                lines.append(f"{start} {ast.unparse(alias)}")
            elif isinstance(statement, ast.Import):
                target = origin if alias.asname else import_module(bound)
                lines.append(_aliased(f"from . import {self._name_of(target)}", bound))
            elif inspect.ismodule(value) and self._is_copied(value):
                lines.append(_aliased(f"from . import {self._name_of(value)}", bound))
            elif hasattr(origin, name):
                self._need(origin, name)
                if self._name_of(origin) != self._name_of(module):
                    lines.append(_aliased(f"from .{self._name_of(origin)} import {name}", bound))
        return lines

    def _is_copied(self, module: ModuleType | None) -> bool:
        if module is None:
            return False
        file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", [])), "")
        is_library = package_of(module) in _LIBRARIES or not file or _LIBRARY_FOLDERS.intersection(Path(file).parts)
        return not is_library or package_of(module) in self._packages

    def _name_of(self, module: ModuleType) -> str:
        if package_of(module) == PACKAGE:
            self._names[module] = PACKAGE
        if module not in self._names:
            # A script, or a file that `--import` ran, has no name of its own.
            name = module.__name__ if module.__spec__ else Path(module.__file__ or "").stem
            name = re.sub(r"\W", "_", name).strip("_")
            taken = {PACKAGE, *map(str.lower, self._names.values())}
            while name.lower() in taken or keyword.iskeyword(name) or not name.isidentifier():
                name = f"own_{name}"
            self._names[module] = name
        return self._names[module]

    def _parse(self, module: ModuleType) -> tuple[str, list[ast.stmt]]:
        if module not in self._parsed:
            try:
                source = "".join(inspect.findsource(module)[0])
            except (OSError, TypeError):
                raise InputError(
                    f"The source of `{module.__name__}` cannot be read. "
                    "Put your classes in a file, and import that or give it to --import."
                ) from None
            statements = [node for node in ast.parse(source).body if not _runs_only_as_a_script(node)]
            futures = [node for node in statements if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
            self._imports[self._name_of(module)].update(map(ast.unparse, futures))
            self._parsed[module] = source, statements
        return self._parsed[module]


def _contributes(statement: ast.stmt, name: str, module: ModuleType) -> bool:
    """Whether a top-level statement takes part in giving `name` its value."""
    value = vars(module).get(name)
    is_data = not (inspect.ismodule(value) or inspect.isroutine(value) or inspect.isclass(value))
    is_mutable = is_data and not isinstance(value, int | float | str | tuple | Path)
    for node in _run_at_once(statement):
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() if node.name == name:
                return True
            case ast.ImportFrom(names=[ast.alias(name="*")]) if hasattr(next(_origins(module, node)), name):
                return True
            case ast.alias() if _bound_by(node) == name:
                return True
            case ast.Name(ctx=ast.Store()) if node.id == name:
                return True
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()) if not inspect.ismodule(value):
                if _root(node) == name:  # `Cell.gain = 1`, or `TABLE[0] = 1`
                    return True
            case ast.Expr(value=ast.Call(func=function, args=arguments)) if is_mutable:
                called = ast.unparse(function)
                changed = [function, *arguments[:1]] if called.endswith("_") else [function]
                # `SIZES.append(3)`, `nn.init.eye_(TABLE)`, or the seed of a random table
                if name in map(_root, changed) or called.endswith((".seed", ".manual_seed")):
                    return True
    return False


def _run_at_once(node: ast.AST) -> Iterator[ast.AST]:
    """Yields the node and those within it, except those in an inner scope."""
    yield node
    if not isinstance(node, _DEFINITIONS | ast.Lambda | ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _run_at_once(child)


def _runs_only_as_a_script(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def _globals_read(statement: ast.stmt) -> set[str]:
    names, scopes = set(), [symtable.symtable(ast.unparse(statement), "statement", "exec")]
    while scopes:
        scope = scopes.pop()
        for symbol in scope.get_symbols():
            # A class's body reads the global until it has bound the name, as in `rank = rank`.
            if symbol.is_referenced() and (symbol.is_global() or scope.get_type() == "class"):
                names.add(symbol.get_name())
        scopes += scope.get_children()
    return names


def _root(node: ast.expr) -> str | None:
    """Returns the `a` of `a.b[0].c()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def _module_at(node: ast.expr, known: dict[str, Any]) -> ModuleType | None:
    """Returns the module that a dotted name stands for, if it stands for one."""
    value = None
    if isinstance(node, ast.Name):
        value = known.get(node.id)
    elif isinstance(node, ast.Attribute):
        parent = _module_at(node.value, known)
        value = vars(parent).get(node.attr) if parent else None
    return value if inspect.ismodule(value) else None


def _origins(module: ModuleType, statement: ast.Import | ast.ImportFrom) -> Iterator[ModuleType | None]:
    """Yields the module that each name of an import comes from, or None if that has never been imported."""
    for alias in statement.names:
        if isinstance(statement, ast.Import):
            yield sys.modules.get(alias.name)
        else:
            yield sys.modules.get(resolve_name("." * statement.level + (statement.module or ""), module.__package__))


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _aliased(statement: str, name: str) -> str:
    return statement if statement.endswith(f" {name}") else f"{statement} as {name}"


def _spaced(statements: list[str]) -> str:
    """Joins statements, with two blank lines around each that has several lines."""
    text = ""
    for before, statement in pairwise(["", *statements]):
        text += f"\n\n{statement}\n" if "\n " in before + statement else f"{statement}\n"
    return text.lstrip()

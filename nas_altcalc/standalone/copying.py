"""The source of some classes and functions, with all of their own package's that they name."""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from nas_altcalc.errors import InputError
from nas_altcalc.nn.dropout import dropout
from nas_altcalc.nn.extending import Cell, Decoder, Merge
from nas_altcalc.routing.source_hash import package_of

_BASE = "class {}(nn.Module):\n    def __init__(self, *sizes):\n        super().__init__()"
_IN_THE_TEMPLATE = {"import torch", "from torch import nn", "import json", "import sys"}


class Copied:
    def __init__(self, wanted: Iterable[Any]) -> None:
        self.imports: set[str] = set()
        self.definitions: dict[str, str] = {}  # by name, each after those that it needs
        self._seen: set[str] = set()
        for value in wanted:
            self._add(value.__name__, value, package_of(value))
        self.imports -= _IN_THE_TEMPLATE

    def _add(self, name: str, value: Any, package: str) -> None:
        if name in self._seen:
            return
        self._seen.add(name)
        if any(value is base for base in (Cell, Merge, Decoder)):
            self.definitions[name] = _BASE.format(name)
        elif value is dropout:
            self.definitions[name] = (
                f'def {name}(x, *settings):\n    """Nothing is dropped outside training."""\n    return x'
            )
        elif inspect.ismodule(value):
            parent, _, last = value.__name__.rpartition(".")
            statement = f"from {parent} import {last}" if parent else f"import {last}"
            self.imports.add(statement + f" as {name}" * (name != last))
        elif not (inspect.isclass(value) or inspect.isroutine(value)):
            self.imports |= {"import re"} if isinstance(value, re.Pattern) else set()
            self.definitions[name] = f"{name} = {value!r}"
        elif package_of(value) in (package, "nas_altcalc"):
            self._copy(name, value)
        else:
            self.imports.add(
                f"from {value.__module__} import {value.__name__}" + f" as {name}" * (name != value.__name__)
            )

    def _copy(self, name: str, value: Any) -> None:
        try:
            source = textwrap.dedent(inspect.getsource(value))
        except (OSError, TypeError):
            raise InputError(
                f"The source of `{name}` cannot be read. Put it in a file, and give that to --import."
            ) from None
        source = re.sub(r"\bnas_altcalc\.", "", re.sub(r"(?m)^@[\w.]*register\(.*\n", "", source))
        known = {"Cell": Cell, "Merge": Merge, "Decoder": Decoder} | vars(sys.modules[value.__module__])
        for used in _names_in(ast.parse(source)):
            if used in known:
                self._add(used, known[used], package_of(value))
        self.definitions[name] = source.rstrip()


def _names_in(node: ast.AST) -> Iterator[str]:
    """Annotations are never evaluated, so theirs are left out."""
    if isinstance(node, ast.Name):
        yield node.id
    for field, content in ast.iter_fields(node):
        for child in content if isinstance(content, list) else [content]:
            if isinstance(child, ast.AST) and field not in ("annotation", "returns"):
                yield from _names_in(child)

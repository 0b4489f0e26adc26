"""Write what the manual takes from the code: the keys, the commands and a wiring diagram. `make docs` runs this."""

import ast
import inspect
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import typer.main
from pydantic import BaseModel

from nas_altcalc import load_config
from nas_altcalc.cli import app
from nas_altcalc.routing import registry
from nas_altcalc.routing.diagram import wiring_diagram
from nas_altcalc.routing.rules import LAYERS, LEARNED, RULES
from nas_altcalc.space.settings import SpaceSettings
from nas_altcalc.space.validation import models_in

DOCS = Path(__file__).parent
MARK = "<!-- `make docs` writes the rest of this page from the code. -->\n"
_NO_REAL_LIMIT = 10**9
_KINDS = {"boolean": "`true`, `false`", "null": "`off`", "string": "text", "object": "a mapping"}
_NUMBERS = ("integer", "number")


def generated() -> dict[Path, str]:
    """Return the text that each generated file should have."""
    pages = {DOCS / "keys.md": keys(), DOCS / "commands.md": commands()}
    files = {path: _written_by_hand(path) + MARK + "\n" + "\n\n".join(blocks) + "\n" for path, blocks in pages.items()}
    return files | {DOCS / "nttud_v1.svg": wiring_diagram(load_config("nttud_v1")).svg()}


def _written_by_hand(page: Path) -> str:
    text = page.read_text(encoding="utf-8")
    return text[: text.index(MARK)]


def _table(columns: list[str], rows: Iterable[list[str]]) -> str:
    head, *body = ("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in [columns, *rows])
    return "\n".join([head, "|---" * len(columns) + "|", *body])


def keys() -> Iterator[str]:
    for section, rows in groupby(key_rows(SpaceSettings), lambda row: row[0][: row[0].find(".") + 1]):
        yield f"## `{section[:-1]}`" if section else "## At the top of a file"
        cells = ([f"`{key.removeprefix(section)}`", *rest] for key, *rest in rows)
        yield _table(["Key", "Takes", "Default", "Meaning"], cells)


def key_rows(model: type[BaseModel], prefix: str = "") -> Iterator[list[str]]:
    """Yield each dotted key with its values, default and description. A key without a description must be a section."""
    descriptions = _descriptions(model)
    for name, schema in model.model_json_schema()["properties"].items():
        key, annotation = prefix + name, model.model_fields[name].annotation
        sections = [section for section in models_in(annotation) if _descriptions(section)]
        if name in descriptions:
            yield [key, _takes(key, schema), _default(schema), descriptions[name]]
        elif not sections:
            raise ValueError(f"`{key}` has no description. Write one in a string under its line in {model.__name__}.")
        if key != "final.training":  # which would repeat all of `training`
            for section in sections:
                yield from key_rows(section, f"{key}.")


def _descriptions(model: type[BaseModel]) -> dict[str, str]:
    """Collect the string under each field. Pydantic can do that too, but would read the source at every start."""
    classes = [base for base in model.__mro__ if issubclass(base, BaseModel) and base is not BaseModel]
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(text.value).split())
        for base in classes
        for field, text in pairwise(ast.parse(inspect.getsource(base)).body[0].body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def _takes(key: str, schema: dict[str, Any]) -> str:
    name = key.rpartition(".")[2]
    if key in ("architecture.cell", "routing.merge"):
        return _words(registry.built_in_names(name))
    if key.startswith("routing.") and name in LAYERS:
        return _words([*(rule for rule, built_in in RULES.items() if name in built_in.layers), LEARNED])
    return "text" if key in ("name", "data", "search.storage") else _values(schema)  # where `off` would be a name


def _words(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _values(schema: dict[str, Any]) -> str:
    forms = schema.get("anyOf") or schema.get("oneOf")
    if forms:
        return ", or ".join(map(_values, forms))
    if "enum" in schema or "const" in schema:
        return _words(schema.get("enum") or [schema["const"]])
    kind = schema.get("type", "object")
    if kind == "array":
        return "a list" + (f" of {_values(schema['items'])}" if "enum" in schema["items"] else "")
    return kind + _bounds(schema) if kind in _NUMBERS else _KINDS[kind]


def _bounds(schema: dict[str, Any]) -> str:
    """Word a number's bounds. Where a field narrows its type's bound, the schema has the narrower as `ge` or `le`."""
    low, high = schema.get("ge", schema.get("minimum")), schema.get("le", schema.get("maximum"))
    bounds = {"from": low, "above": schema.get("exclusiveMinimum"), "to" if low is not None else "up to": high}
    bounds["to below"] = schema.get("exclusiveMaximum")
    return "".join(f" {word} {at:,}" for word, at in bounds.items() if at is not None and at < _NO_REAL_LIMIT)


def _default(schema: dict[str, Any]) -> str:
    value = schema["default"]
    if value is None or isinstance(value, dict):
        return "unset"
    if isinstance(value, list):
        return f"`[{', '.join(value)}]`"
    return f"`{value:g}`" if isinstance(value, float) else f"`{str(value).lower()}`"


def commands() -> Iterator[str]:
    root = typer.main.get_command(app)
    uses = Counter(row for command in root.commands.values() for row in _option_rows(command))
    repeated = [row for row, count in uses.items() if count > 1 and row[0].startswith("`-")]
    meanings = Counter(spellings for spellings, _ in repeated)
    shared = [row for row in repeated if meanings[row[0]] == 1]  # so that a name suffices to find its row
    for panel, members in groupby(root.commands.values(), lambda command: command.rich_help_panel):
        yield f"## {panel}"
        for command in members:
            rows = _option_rows(command)
            yield f"### `{command.name}`"
            yield command.help
            yield f"```sh\n{command.epilog.removeprefix('Example: ')}\n```"
            yield _option_list(row for row in rows if row not in shared)
            names = [re.match(r"`([\w-]+)", row[0])[1] for row in rows if row in shared]
            if names:
                yield f"[Shared options](#shared-options): {_words(names)}."
    yield "## Shared options"
    yield _option_list(sorted(shared))
    yield "These two go before the command's name:"
    yield _option_list(_option_rows(root))


def _option_rows(command: Any) -> list[tuple[str, str]]:
    """Return the spellings and the meaning of each option. Options with the same meaning share a row."""
    groups = groupby(command.params, _meaning)
    return [(", ".join(map(_spelling, parameters)), meaning) for meaning, parameters in groups]


def _option_list(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- {spellings}: {meaning}" for spellings, meaning in rows)


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        name = parameter.metavar or parameter.name.upper()
        return f"`{name.removesuffix('...')}...`" if parameter.nargs == -1 else f"`{name}`"
    *others, last = [*parameter.opts, *parameter.secondary_opts]
    if not parameter.is_flag:
        last += " " + (parameter.metavar or parameter.opts[0].split("-")[-1].upper())
    return _words([*others, last])


def _meaning(parameter: Any) -> str:
    if parameter.required and parameter.param_type_name == "option":
        return f"{parameter.help} Required."
    if parameter.default is None or parameter.default is False:
        return parameter.help
    return f"{parameter.help} By default `{parameter.default}`."


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")

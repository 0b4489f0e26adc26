"""Options and printing that several commands share."""

import json
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Column, Table

from nas_altcalc.cli.imports import imported
from nas_altcalc.display.notebook import Block, Drawing
from nas_altcalc.display.tables import PrintedTable
from nas_altcalc.messages import InputError

# Markup is off because users' text may hold brackets.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Replace a file that was edited, or made from something else.")]
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="The folder that `search` wrote.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key, such as training.epochs=30. May be repeated."),
]
Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. By default CUDA where there is one.")]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="The text files' encoding, such as cp1251 or gbk; by default UTF-8.")
]
SeedColumn = Annotated[str | None, typer.Option(metavar="C", help="The column of seeds, if it is not recognised.")]
ExampleColumn = Annotated[str | None, typer.Option(metavar="C", help="The column that names the examples.")]
ScoreColumn = Annotated[
    str | None, typer.Option(metavar="C[,C]", help="The column of scores. Several are seeds side by side.")
]


def overrides(assignments: list[str] | None, **options: object) -> dict[str, Any]:
    """`options` are the command's own that set a key too, by its last word: `trials` sets `search.trials`."""
    from nas_altcalc.routing.fields import plain_word
    from nas_altcalc.space.document import parse_assignment

    changes: dict[str, Any] = {}
    for written, value in map(parse_assignment, assignments or []):
        key = ".".join(map(plain_word, written.split(".")))
        if key in changes:
            raise InputError(f"--set gives `{key}` twice. Keep one.")
        if part := next((other for other in changes if other.startswith(f"{key}.")), None):
            raise InputError(f"--set {key} would undo --set {part}. Give it first.")
        if options.get(name := key.removeprefix("search.")) is not None:
            raise InputError(f"--{name} and --set {key} say the same thing. Keep one.")
        changes[key] = value
    return changes


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=2, ensure_ascii=False))


def say(text: str = "") -> None:
    """Progress and advice, which stay out of a pipe."""
    err.print(text, soft_wrap=True)


def command_line(*words: object) -> str:
    return shlex.join(["nas-altcalc", *(f"--import={path}" for path in imported), *map(str, words)])


def table(*headers: str, left: tuple[str, ...] = ()) -> Table:
    """Numbers stand right and never wrap; the columns named in `left` are text."""
    columns = [
        Column(name, overflow="fold") if name in left else Column(name, justify="right", no_wrap=True)
        for name in headers
    ]
    return Table(*columns, box=None, header_style="bold", pad_edge=False)


def print_table(content: Table) -> None:
    """In a pipe or a log there is no screen to fit, so a row stays on one line."""
    (out if out.is_terminal else Console(markup=False, highlight=False, emoji=False, width=1000)).print(content)


def terminal_table(content: PrintedTable) -> Table:
    rows = table(*content.columns, left=content.text_columns)
    for cells in content.cells():
        rows.add_row(*cells)
    return rows


def print_blocks(blocks: Iterable[Block | None]) -> None:
    """The terminal's form of what a notebook shows."""
    for block in blocks:
        if isinstance(block, PrintedTable):
            print_table(terminal_table(block))
            print()
        elif isinstance(block, Mapping):
            print(*(f"{name:{max(map(len, block))}}  {text}" for name, text in block.items()), sep="\n")
        elif block and not isinstance(block, Drawing):
            print(block if isinstance(block, str) else block.text)

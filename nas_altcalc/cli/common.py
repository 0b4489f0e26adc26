"""What several commands share: options, the files of `--import`, and printing."""

import json
import shlex
import sys
import time
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import rich.progress
import typer
from rich.console import Console
from rich.table import Column, Table

from nas_altcalc.display import Block, Drawing, PrintedTable
from nas_altcalc.messages import InputError, Progress

SpaceFile = Annotated[Path, typer.Argument(help="The space file.")]
ConfigName = Annotated[str, typer.Argument(help="A training config, or the name of a preset.")]
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="The folder that `search` wrote.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Replace a file that was edited, or made from something else.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key, such as training.epochs=30. May be repeated."),
]
Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. By default CUDA where there is one.")]
Address = Annotated[
    str | None,
    typer.Option(metavar="RAY", help="Use a Ray cluster: HOST:PORT or auto. By default RAY_ADDRESS, if set."),
]
Wait = Annotated[bool, typer.Option("--wait", help="Wait for the cluster to add a node that fits a trial.")]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="The text files' encoding, such as cp1251 or gbk. By default UTF-8.")
]
ImageColumn = Annotated[str | None, typer.Option(help="The column that names the image, if it is not recognised.")]
CaptionColumn = Annotated[str | None, typer.Option(help="The column of the captions, or several between commas.")]
Features = Annotated[
    list[Path] | None,
    typer.Option(metavar="PATH", help="An .npz, HDF5 or TSV file, or a folder of .npy or .npz files. May be repeated."),
]
SizeAxis = Annotated[
    str | None, typer.Option(metavar="first|last", help="Give `first` for features stored as (size, height, width).")
]
Boxes = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="PATH", help="COCO instances, a detector's results, or JSON Lines with `boxes`. May be repeated."
    ),
]
ImageSize = Annotated[
    int | None,
    typer.Option(min=1, help="Resize photographs to this many pixels a side. By default the encoder's size."),
]

# Markup is off because users' text may hold brackets.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)
_SECONDS_BETWEEN_LOG_LINES = 30

imported: list[Path] = []  # the files of --import, which the commands that are offered as next steps name too


def python_arguments(context: typer.Context, *handled: str) -> dict[str, Any]:
    """Return a command's parameters as keyword arguments for the Python function, which has the same names for them.

    Those without a value are left out, and so are --json, --set and any that the command has `handled` itself.
    """
    return {
        name: value
        for name, value in context.params.items()
        if name not in ("as_json", "assignments", *handled) and value not in (None, (), [])
    }


def overrides(assignments: list[str] | None, **options: object) -> dict[str, Any]:
    """Parse the values of --set. `options` are other options that set a key, as `trials` sets `search.trials`."""
    from nas_altcalc.routing.config import plain_word
    from nas_altcalc.space.document import parse_assignment

    changes: dict[str, Any] = {}
    for written, value in map(parse_assignment, assignments or []):
        key = ".".join(map(plain_word, written.split(".")))
        if key in changes:
            raise InputError(f"--set gives `{key}` twice. Keep one.")
        for earlier in changes:
            if earlier.startswith(f"{key}."):
                raise InputError(f"--set {key} would undo --set {earlier}. Give it first.")
        option = key.removeprefix("search.")
        if options.get(option) is not None:
            raise InputError(f"--{option} and --set {key} say the same thing. Keep one.")
        changes[key] = value
    return changes


def search_overrides(assignments: list[str] | None, **options: object) -> dict[str, Any]:
    """Parse the values of --set, and add those of `options` that were given as keys under `search`."""
    given = {f"search.{name}": value for name, value in options.items() if value is not None}
    return overrides(assignments, **options) | given


def import_file(path: Path) -> ModuleType:
    """Run a user's file that registers cells, merges, decoders or tasks."""
    name = f"imported_{len(imported)}"  # the file's name might be a library's too
    source = str(path.resolve())
    content = path.read_bytes()
    sys.modules[name] = module = ModuleType(name)
    module.__file__ = source
    try:
        exec(compile(content, source, "exec"), vars(module))  # cached bytecode might be older than the hashed source
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == source]
        location = f"{path}, line {lines[-1]}" if lines else path
        raise InputError(f"{location}: {type(error).__name__}: {error}") from error
    imported.append(path)
    return module


def command_line(*words: object) -> str:
    """Return a command that the user can paste into a shell."""
    return shlex.join(["nas-altcalc", *(f"--import={path}" for path in imported), *map(str, words)])


def say(text: str = "") -> None:
    """Print progress or advice to standard error, so that it stays out of a pipe."""
    err.print(text, soft_wrap=True)


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=2, ensure_ascii=False))


def print_text_table(headers: list[str], rows: Iterable[Iterable[str]]) -> None:
    _print_table(_table(headers, rows, text_columns=headers))


def print_blocks(blocks: Iterable[Block | None]) -> None:
    """Print the blocks of a result, which a notebook would show as HTML."""
    for block in blocks:
        if isinstance(block, PrintedTable):
            _print_table(terminal_table(block))
            print()
        elif isinstance(block, Mapping):
            print(*(f"{name:{max(map(len, block))}}  {text}" for name, text in block.items()), sep="\n")
        elif block and not isinstance(block, Drawing):
            print(block if isinstance(block, str) else block.text)


def terminal_table(content: PrintedTable) -> Table:
    return _table(content.columns, content.cells(), content.text_columns)


def _table(headers: Iterable[str], rows: Iterable[Iterable[str]], text_columns: Iterable[str]) -> Table:
    """Lay out a table in which text may wrap, while numbers are aligned right and never do."""
    columns = [
        Column(name, overflow="fold") if name in text_columns else Column(name, justify="right", no_wrap=True)
        for name in headers
    ]
    table = Table(*columns, box=None, header_style="bold", pad_edge=False)
    for cells in rows:
        table.add_row(*cells)
    return table


def _print_table(table: Table) -> None:
    if out.is_terminal:
        out.print(table)
    else:  # a pipe or a log has no screen to fit, so each row stays on one line
        Console(markup=False, highlight=False, emoji=False, width=1000).print(table)


def progress_bar(visible: bool = True) -> rich.progress.Progress:
    """Return a bar that is drawn only on a terminal, and disappears at the end."""
    return rich.progress.Progress(
        rich.progress.TextColumn("{task.description}"),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeRemainingColumn(),
        console=err,
        transient=True,
        disable=not (visible and err.is_terminal),
    )


@contextmanager
def showing_stages() -> Iterator[Progress]:
    """Yield a `Progress` that draws a bar on a terminal, and writes a line now and then to a log."""
    bar = progress_bar()
    last_line = time.monotonic()

    def show(stage: str, done: int, total: int | None) -> None:
        nonlocal last_line
        if not bar.tasks or bar.tasks[0].description != stage:
            for task in bar.task_ids:
                bar.remove_task(task)
            bar.add_task(stage, total=total, completed=done)
        bar.update(bar.task_ids[0], completed=done)
        if bar.disable and time.monotonic() - last_line > _SECONDS_BETWEEN_LOG_LINES:
            say(f"{stage}: {done:,}" + (f" of {total:,}" if total else ""))
            last_line = time.monotonic()

    with bar:
        yield show

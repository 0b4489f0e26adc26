"""The command line: arguments and printing only. A command imports what it needs when it runs."""

import os
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from nas_altcalc.cli import data, machine, model, run, searching, space, templates
from nas_altcalc.cli.examples import EXAMPLES
from nas_altcalc.cli.imports import import_file
from nas_altcalc.cli.parsing import Command, Commands
from nas_altcalc.messages import InputError, is_out_of_memory

app = typer.Typer(
    cls=Commands,
    no_args_is_help=True,
    add_completion=False,
    epilog=f"Example: nas-altcalc {EXAMPLES['init']}",
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_PANELS = {"Before a search": (templates, data, space, machine), "Search": (searching, run), "After a search": (model,)}
for panel, modules in _PANELS.items():
    for module in modules:
        for command in module.COMMANDS:
            app.command(
                cls=Command, rich_help_panel=panel, epilog=f"Example: nas-altcalc {EXAMPLES[command.__name__]}"
            )(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(version("nas-altcalc"))
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
    files: Annotated[
        list[Path] | None,
        typer.Option("--import", metavar="FILE.py", help="Run a file that registers your classes. May be repeated."),
    ] = None,
) -> None:
    """Find which routing of hidden and cell states between a captioning decoder's LSTMs works best."""
    for path in files or []:
        import_file(path)


def main() -> None:
    try:
        app(prog_name="nas-altcalc")
    except InputError as error:
        _refuse(str(error))
    except OSError as error:  # a full disk, a folder that may not be written
        _refuse(f"{os.fsdecode(error.filename)}: {error.strerror}." if error.filename else f"{error}.")
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        _refuse("Out of memory. Lower `training.batch_size` or the sizes under `architecture`.")


def _refuse(message: str) -> None:
    for line in message.splitlines():
        print(f"error: {line}", file=sys.stderr)
    sys.exit(2)

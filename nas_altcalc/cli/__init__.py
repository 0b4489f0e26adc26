"""The command line, which only parses arguments and prints. A command imports what it needs when it runs."""

import os
import re
import sys
from collections import Counter
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from nas_altcalc.cli import after_search, before_search, models, search
from nas_altcalc.cli.common import import_file
from nas_altcalc.memory import is_out_of_memory
from nas_altcalc.messages import InputError

# The panels of --help in their order, and each command with the arguments of its example.
_PANELS: dict[str, dict[Callable[..., None], str]] = {
    "The usual steps": {
        before_search.init: "my-search",
        before_search.prepare: "--captions captions.csv --images photos -o data.h5",
        search.search: "space.yaml --out runs/mine --time 2h",
        search.dashboard: "runs/mine --port 8080",
        after_search.confirm: "runs/mine --against nttud_v1 --seeds 8",
        after_search.export: "runs/mine -o best.yaml",
        models.train: "best.yaml --out models/best --set training.epochs=30",
    },
    "Before a long search": {
        before_search.check: "space.yaml",
        before_search.describe: "nttud_v1 --vocab-size 9488 --feature-size 2048 --svg wiring.svg",
        before_search.plan: "space.yaml",
        before_search.doctor: "--address auto",
    },
    "Studying results": {
        search.results: "runs/mine --effects",
        after_search.compare: "mine.yaml theirs.yaml --out runs/both",
        after_search.ablate: "runs/mine --dry-run",
        after_search.report: "runs/mine -o report.html",
        after_search.paper: "runs/mine --format tex --format pdf",
        search.replay: "table.csv --trials 20",
    },
    "Using a trained model": {
        models.evaluate: "models/best --split test --beam 3",
        models.caption: "models/best photo.jpg",
        models.predict: "models/french --inputs words.txt",
        models.score: "results.json data.h5 --split test",
    },
}
_PASSWORD = re.compile(r"://[^/]*:.*@|\b(ssl)?(password|passwd|pwd)=", re.DOTALL)
_STORAGE = re.compile(r"(--set=)?search(\.storage=|=\{)")


class _PasswordGuard(TyperGroup):
    """Refuses a password outside `--set search.storage`, where an error message would repeat it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for number, (previous, word) in enumerate(zip(["", *args], args, strict=False), start=1):
            sets_storage = _STORAGE.match(word) and (previous == "--set" or word.startswith("-"))
            if _PASSWORD.search(word) and not sets_storage:
                raise InputError(
                    f"Argument {number} holds a password, so it is not repeated here. "
                    "Only `--set search.storage=URL` takes one: check that spelling."
                )
        return super().parse_args(ctx, args)


class _RepeatGuard(TyperCommand):
    """Refuses an option that takes one value and is given twice. The parser would silently keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter[Any](given).items():
            if times > 1 and not (option.multiple or option.is_flag):
                raise InputError(f"{option.opts[0]} is given {times} times, and takes one value. Keep one.")
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=_PasswordGuard,
    no_args_is_help=True,
    add_completion=False,
    epilog="Example: nas-altcalc init my-search",
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for panel, commands in _PANELS.items():
    for command, arguments in commands.items():
        example = f"Example: nas-altcalc {command.__name__} {arguments}"
        app.command(cls=_RepeatGuard, rich_help_panel=panel, epilog=example)(command)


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
        _exit_with_error(str(error))
    except OSError as error:  # a full disk, a folder that may not be written
        _exit_with_error(f"{os.fsdecode(error.filename)}: {error.strerror}." if error.filename else f"{error}.")
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        _exit_with_error("Out of memory. Lower `training.batch_size` or the sizes under `architecture`.")


def _exit_with_error(message: str) -> None:
    for line in message.splitlines():
        print(f"error: {line}", file=sys.stderr)
    sys.exit(2)

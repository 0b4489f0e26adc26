"""`init`."""

from pathlib import Path
from typing import Annotated

import typer

import nas_altcalc
from nas_altcalc.cli.common import Force, command_line, print_table, say, table


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The folder to write into.")] = Path(),
    template: Annotated[str | None, typer.Option(metavar="NAME", help="Copy this file instead.")] = None,
    as_list: Annotated[
        bool, typer.Option("--list", help="List the spaces, recipes, presets and cluster files.")
    ] = False,
    force: Force = False,
) -> None:
    """Write a starter space that runs as it is, or copy a file that comes with the package."""
    if as_list:
        from nas_altcalc.commands.templates import templates

        rows = table("template", "is", left=("template", "is"))
        for name, text in templates().items():
            rows.add_row(name, next((line[2:] for line in text.splitlines() if line.startswith("# ")), ""))
        print_table(rows)
        return
    path = nas_altcalc.init(folder, template=template, force=force)
    advice = "Edit its paths before you use it." if template else f"Next:\n  {command_line('search', path)}"
    say(f"Wrote {path}. {advice}")


COMMANDS = (init,)

"""`replay`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import nas_altcalc
from nas_altcalc.cli.common import AsJson, Assignments, Encoding, Force, overrides, print_blocks, print_json, say
from nas_altcalc.cli.stages import showing_stages


def replay(
    trainings: Annotated[Path, typer.Argument(metavar="TABLE", help="A run folder, or its `results --epochs --csv`.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The plot of regret against compute.")] = Path("replay.html"),
    space: Annotated[Path | None, typer.Option(help="The table's space file, if its columns do not suffice.")] = None,
    trials: Annotated[int, typer.Option(min=1, help="Each search has the compute of so many whole trainings.")] = 20,
    repeats: Annotated[int, typer.Option(min=1, help="Searches with each strategy.")] = 60,
    assignments: Assignments = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Run the search many times against a table of finished trainings, beside plain TPE and random search."""
    with showing_stages() as progress:
        result = nas_altcalc.replay(
            trainings,
            out,
            space=space,
            trials=trials,
            repeats=repeats,
            overrides=overrides(assignments),
            encoding=encoding,
            progress=progress,
            force=force,
        )
    say(f"Drew regret against compute in {out}.")
    if as_json:
        print_json(asdict(result))
        return
    print(f"{result.sentence}\n")
    print_blocks([table := result.table()])
    print(table.caption)

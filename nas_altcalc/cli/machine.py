"""`doctor` and `plan`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import nas_altcalc
from nas_altcalc.cli.common import AsJson, Assignments, overrides, print_json, print_table, say, table


def doctor(
    address: Annotated[
        str | None,
        typer.Option(metavar="RAY", help="Try a Ray cluster: HOST:PORT or auto. By default RAY_ADDRESS, if set."),
    ] = None,
    folder: Annotated[Path, typer.Option(help="Where runs will be kept.")] = Path(),
    data: Annotated[str, typer.Option(metavar="FILE", help="A data file that every node should read.")] = "demo",
    as_json: AsJson = False,
) -> None:
    """Try this machine or a cluster. Exits with 0 if a search would run."""
    say("Trying each node, and then a tiny search and its verdict. This takes a minute or two.")
    diagnosis = nas_altcalc.doctor(address=address, folder=folder, data=data)
    if as_json:
        nodes = {name: [finding._asdict() for finding in findings] for name, findings in diagnosis.nodes.items()}
        search = [finding._asdict() for finding in diagnosis.search]
        print_json({"ready": diagnosis.ready, "nodes": nodes, "search": search})
    else:
        for heading, findings in diagnosis.sections.items():
            headers = ("", "", heading)
            rows = table(*headers, left=headers)
            for finding in findings:
                rows.add_row(*finding)
            print_table(rows)
            print()
        print(diagnosis.sentence)
    raise typer.Exit(0 if diagnosis.ready else 1)


def plan(
    space: Annotated[Path, typer.Argument(help="The space file.")],
    trials: Annotated[int | None, typer.Option(min=1, help="In place of `search.trials`.")] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Trials at once, on a cluster. By default as many as fit this machine.")
    ] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Time a brief search, and forecast the duration and memory of the whole."""
    changes = overrides(assignments, trials=trials)
    loaded = nas_altcalc.load_space(space, changes)  # a mistake shows before torch has loaded
    say("Timing a brief search of this space.")
    forecast = nas_altcalc.plan(loaded, trials=trials, workers=workers)
    if as_json:
        print_json(asdict(forecast))
        return
    for topic, text in forecast.facts().items():
        print(f"{topic:8} {text}")


COMMANDS = (plan, doctor)

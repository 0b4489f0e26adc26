"""`confirm`, `compare` and `ablate`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import nas_altcalc
from nas_altcalc.cli.common import (
    AsJson,
    Assignments,
    Encoding,
    ExampleColumn,
    Force,
    RunFolder,
    ScoreColumn,
    SeedColumn,
    command_line,
    overrides,
    print_blocks,
    print_json,
    say,
)

MovedData = Annotated[Path | None, typer.Option(help="The data file that was searched, if it has moved.")]
Seeds = Annotated[int | None, typer.Option(help="Trainings of each model. By default 5, or as last time.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what it would cost, and train nothing.")]
Address = Annotated[str | None, typer.Option(metavar="RAY", help="Join a Ray cluster, as `search` does.")]
Wait = Annotated[bool, typer.Option("--wait", help="Wait for a cluster to grow a node that fits a trial.")]
Tuning = Annotated[
    int | None, typer.Option(help="Trainings that choose each model's recipe. With 0, no model is tuned.")
]
_REFERENCE = "PRESET|CONFIG"


def confirm(
    run: RunFolder,
    against: Annotated[str, typer.Option(metavar=_REFERENCE, help="The reference's wiring.")] = "up_down",
    trial: Annotated[int | None, typer.Option(help="Test this trial, whatever the search preferred.")] = None,
    seeds: Seeds = None,
    finalists: Annotated[int | None, typer.Option(help="How many may win. By default 3, or as last time.")] = None,
    tuning: Tuning = None,
    final: Annotated[bool, typer.Option("--final", help="Judge at the space's `final` settings.")] = False,
    ladder: Annotated[
        int | None, typer.Option(metavar="N", help="Judge at N scales, from the search's up to `final`.")
    ] = None,
    assignments: Assignments = None,
    dry_run: DryRun = False,
    data: MovedData = None,
    also_on: Annotated[
        list[str] | None, typer.Option(metavar="DATA", help="Test the winner on this data too. May be repeated.")
    ] = None,
    address: Address = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Retrain the finalists and their controls on fresh seeds, and say whether the winner's lead is real."""
    options = {"against": against, "trial": trial, "seeds": seeds, "finalists": finalists, "tuning": tuning}
    scale = {"final": final, "ladder": ladder, "overrides": overrides(assignments), "also_on": also_on or ()}
    _ask(nas_altcalc.confirm, run, as_json, **options, **scale, dry_run=dry_run, data=data, address=address, wait=wait)


def compare(
    configs: Annotated[
        list[str],
        typer.Argument(metavar="CONFIG...", help="Configs, presets, or tables of scores. The first is judged."),
    ],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="A run folder, by default in runs/. For tables, where to write.")
    ] = None,
    seeds: Seeds = None,
    tuning: Tuning = None,
    assignments: Assignments = None,
    dry_run: DryRun = False,
    data: Annotated[
        list[str] | None,
        typer.Option(help="A data file in place of the configs' own. Several give one verdict over all."),
    ] = None,
    higher: Annotated[bool, typer.Option("--higher-is-better", help="For tables of scores.")] = False,
    lower: Annotated[bool, typer.Option("--lower-is-better", help="For tables of scores.")] = False,
    seed_column: SeedColumn = None,
    example_column: ExampleColumn = None,
    score_column: ScoreColumn = None,
    encoding: Encoding = None,
    force: Force = False,
    address: Address = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Say whether the first config is really better than the others, with no search."""
    if higher and lower:
        raise nas_altcalc.InputError("Give --higher-is-better or --lower-is-better, not both.")
    options: dict[str, Any] = {
        "out": out,
        "seeds": seeds,
        "tuning": tuning,
        "overrides": overrides(assignments, data=data),
    }
    options |= {"higher_is_better": higher if higher or lower else None, "force": force, "dry_run": dry_run}
    options |= {"seed_column": seed_column, "example_column": example_column, "score_column": score_column}
    _ask(nas_altcalc.compare, configs, as_json, **options, encoding=encoding, data=data, address=address, wait=wait)


def ablate(
    run: RunFolder,
    against: Annotated[
        str | None,
        typer.Option(metavar=_REFERENCE, help="The reference. By default the verdict's."),
    ] = None,
    trial: Annotated[int | None, typer.Option(help="This trial instead of the winner.")] = None,
    seeds: Seeds = None,
    tuning: Tuning = None,
    final: Annotated[
        bool | None,
        typer.Option("--final/--no-final", help="At the `final` settings, or the search's. By default the verdict's."),
    ] = None,
    assignments: Assignments = None,
    dry_run: DryRun = False,
    data: MovedData = None,
    address: Address = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Say which of the winner's choices earn their place, by putting each back to the reference's."""
    options = {"against": against, "trial": trial, "seeds": seeds, "tuning": tuning, "dry_run": dry_run}
    scale = {"final": final, "overrides": overrides(assignments)}
    _ask(nas_altcalc.ablate, run, as_json, **options, **scale, data=data, address=address, wait=wait)


def _ask(command: Callable[..., Any], subject: object, as_json: bool, **options: Any) -> None:
    try:
        outcome = command(subject, **options, progress=say)
    except KeyboardInterrupt:
        say("Stopped. Finished trainings are kept, and the same command goes on from here.")
        raise
    if as_json:
        print_json(outcome.as_json())
        return
    if getattr(outcome, "next_command", None):
        outcome.next_command = outcome.next_command.replace("nas-altcalc", command_line(), 1)  # with any --import
    print_blocks(outcome.blocks())
    if files := getattr(outcome, "files", None):
        print("\nWrote:", *files, sep="\n  ")

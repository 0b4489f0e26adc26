"""The commands that judge models (`confirm`, `compare`, `ablate`) and write results (`export`, `report`, `paper`)."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import nas_altcalc
from nas_altcalc.cli.common import (
    Address,
    AsJson,
    Assignments,
    Encoding,
    Force,
    RunFolder,
    Wait,
    command_line,
    overrides,
    print_blocks,
    print_json,
    python_arguments,
    say,
)
from nas_altcalc.messages import InputError

MovedData = Annotated[Path | None, typer.Option(help="The data file that was searched, if it has moved.")]
Seeds = Annotated[int | None, typer.Option(help="How often to train each model. By default 5, or as last time.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what it would cost, and train nothing.")]
Tuning = Annotated[int | None, typer.Option(help="How many trainings tune each model's recipe. 0 turns tuning off.")]


def confirm(
    context: typer.Context,
    run: RunFolder,
    against: Annotated[str, typer.Option(metavar="PRESET|CONFIG", help="The reference model's wiring.")] = "up_down",
    trial: Annotated[int | None, typer.Option(help="Test this trial, whatever the search preferred.")] = None,
    seeds: Seeds = None,
    finalists: Annotated[
        int | None, typer.Option(help="How many of the best trials compete. By default 3, or as last time.")
    ] = None,
    tuning: Tuning = None,
    final: Annotated[bool, typer.Option("--final", help="Train at the space's `final` settings.")] = False,
    ladder: Annotated[
        int | None, typer.Option(metavar="N", help="Train at N scales, from the search's up to `final`.")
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
    """Test whether the winner's lead is real, by retraining on fresh seeds."""
    _judge(nas_altcalc.confirm, as_json, **python_arguments(context), overrides=overrides(assignments))


def compare(
    context: typer.Context,
    configs: Annotated[
        list[str],
        typer.Argument(metavar="CONFIG...", help="Configs, presets, or tables of scores. The first is judged."),
    ],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The folder for the results. For configs, by default in runs/.")
    ] = None,
    seeds: Seeds = None,
    tuning: Tuning = None,
    assignments: Assignments = None,
    dry_run: DryRun = False,
    data: Annotated[
        list[str] | None,
        typer.Option(help="A data file to use instead of the configs'. Several give one verdict over all."),
    ] = None,
    higher: Annotated[bool, typer.Option("--higher-is-better", help="Tables need one of these two.")] = False,
    lower: Annotated[bool, typer.Option("--lower-is-better", help="Tables need one of these two.")] = False,
    seed_column: Annotated[
        str | None, typer.Option(metavar="C", help="The column of seeds, if it is not recognised.")
    ] = None,
    example_column: Annotated[str | None, typer.Option(metavar="C", help="The column that names the examples.")] = None,
    score_column: Annotated[
        str | None, typer.Option(metavar="C[,C]", help="The column of scores, or one for each seed.")
    ] = None,
    encoding: Encoding = None,
    force: Force = False,
    address: Address = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Test whether one model is really better than others, without a search."""
    if higher and lower:
        raise InputError("Give --higher-is-better or --lower-is-better, not both.")
    arguments = python_arguments(context, "higher", "lower")
    if higher or lower:
        arguments["higher_is_better"] = higher
    _judge(nas_altcalc.compare, as_json, **arguments, overrides=overrides(assignments, data=data))


def ablate(
    context: typer.Context,
    run: RunFolder,
    against: Annotated[
        str | None, typer.Option(metavar="PRESET|CONFIG", help="The reference model. By default the verdict's.")
    ] = None,
    trial: Annotated[int | None, typer.Option(help="Ablate this trial instead of the winner.")] = None,
    seeds: Seeds = None,
    tuning: Tuning = None,
    final: Annotated[
        bool | None,
        typer.Option("--final/--no-final", help="Whether to train at the `final` settings. By default as the verdict."),
    ] = None,
    assignments: Assignments = None,
    dry_run: DryRun = False,
    data: MovedData = None,
    address: Address = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Test which of the winner's choices matter, by undoing each in turn."""
    _judge(nas_altcalc.ablate, as_json, **python_arguments(context), overrides=overrides(assignments))


def _judge(function: Callable[..., Any], as_json: bool, **arguments: Any) -> None:
    """Call `confirm`, `compare` or `ablate`, and print its verdict or, after a dry run, its cost."""
    try:
        outcome = function(**arguments, progress=say)
    except KeyboardInterrupt:
        say("Stopped. Finished trainings are kept, and the same command goes on from here.")
        raise
    if as_json:
        print_json(outcome.as_json())
        return
    if getattr(outcome, "next_command", None):
        outcome.next_command = outcome.next_command.replace("nas-altcalc", command_line(), 1)  # with any --import
    print_blocks(outcome.blocks())
    if getattr(outcome, "files", None):
        print("\nWrote:", *outcome.files, sep="\n  ")


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder or, with --standalone, a model folder.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The file to write. By default it is printed.")
    ] = None,
    trial: Annotated[int | None, typer.Option(help="Export this trial instead of the best.")] = None,
    pareto: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write every trial on the Pareto front into this folder.")
    ] = None,
    standalone: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a trained model as one model.py, with its weights.")
    ] = None,
    assignments: Assignments = None,
    force: Force = False,
) -> None:
    """Write the recommended model, or else the search's best, as a config."""
    if standalone is not None:
        if out or trial is not None or pareto or assignments:
            raise InputError("--standalone writes a trained model as it is. Give it with no other option but --force.")
        print(*nas_altcalc.export_standalone(run, standalone, force=force), sep="\n")
        return
    if pareto is not None:
        if out is not None or trial is not None:
            raise InputError("--pareto writes the whole front. Give it without --out and --trial.")
        front = nas_altcalc.export_front(run, pareto, overrides=overrides(assignments), force=force)
        for path, exported in front.items():
            point = exported.trial
            assert point
            say(f"Wrote {path}: {point.metric.name} {point.score:.3f}, {point.parameters:,} parameters.")
        return
    exported = nas_altcalc.export(run, out, trial=trial, overrides=overrides(assignments), force=force)
    if out is None:
        print(exported.yaml, end="")
        say(exported.evidence)
        return
    say(f"{exported.evidence}\nWrote {exported.name} ({exported.routing}) to {out}.\n\nNext:")
    say(f"  {command_line('train', out, '--out', Path('models', out.stem))}")


def report(
    run: RunFolder,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The page. By default RUN/report.html.")] = None,
    data: MovedData = None,
    force: Force = False,
) -> None:
    """Write a run's results as one HTML page that opens offline."""
    print(nas_altcalc.report(run, out, data=data, force=force))


def paper(
    run: RunFolder,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The folder. By default RUN/paper.")] = None,
    formats: Annotated[
        list[str] | None, typer.Option("--format", help="tex, md, csv, svg or pdf. May be repeated. By default all.")
    ] = None,
    renamings: Annotated[
        list[str] | None,
        typer.Option(
            "--name", metavar="OLD=NEW", help="Rename a model in all files, as in 'trial 6=Ours'. May be repeated."
        ),
    ] = None,
    force: Force = False,
) -> None:
    """Write a run's tables, figures and methods for a paper."""
    names: dict[str, str] = {}
    for renaming in renamings or []:
        old, sign, new = (part.strip() for part in renaming.partition("="))
        if not sign:
            raise InputError(f"--name takes OLD=NEW, as in --name 'trial 6=Ours', and not `{renaming}`.")
        if old in names:
            raise InputError(f"--name gives `{old}` twice. Keep one.")
        names[old] = new
    print(*nas_altcalc.paper(run, out, formats=formats, names=names, force=force, progress=say), sep="\n")

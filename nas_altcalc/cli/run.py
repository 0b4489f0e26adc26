"""`results`, `report`, `paper` and `export`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import nas_altcalc
from nas_altcalc.cli.common import (
    AsJson,
    Assignments,
    Force,
    RunFolder,
    command_line,
    overrides,
    print_blocks,
    print_json,
    say,
)
from nas_altcalc.cli.replay import replay
from nas_altcalc.cli.verdict import MovedData, ablate, compare, confirm
from nas_altcalc.messages import InputError, with_noun


def results(
    run: RunFolder,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, with a column for each choice.")] = False,
    every_trial: Annotated[bool, typer.Option("--all", help="Every trial, as --csv and --json always have.")] = False,
    epochs: Annotated[bool, typer.Option("--epochs", help="A row for each trial, seed and epoch.")] = False,
    effects: Annotated[bool, typer.Option("--effects", help="Each choice's effect, with its interval.")] = False,
    tensorboard: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write every training's curves here, for TensorBoard.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say which model to use, and list a run's models, the best first. Works during a search."""
    from nas_altcalc.runs import open_run
    from nas_altcalc.searching.ranking import Ranking
    from nas_altcalc.views.rows import overview, to_csv, trial_rows

    if as_csv and as_json:
        raise InputError("Give --csv or --json, not both.")
    if tensorboard:
        _log_trainings(run, tensorboard)
    if as_json:
        print_json(nas_altcalc.results(run, epochs=epochs, effects=effects))
    elif as_csv:
        print(to_csv(nas_altcalc.results(run, epochs=epochs, effects=effects)), end="")
    elif epochs or effects:
        rows = nas_altcalc.results(run, epochs=epochs, effects=effects)
        print_blocks(rows.blocks() if rows or epochs else ["No effect is known before two trials' scores differ."])
    else:
        opened = open_run(run)
        with opened.reading():
            ranking = Ranking(opened)
            print_blocks(overview(opened, ranking, trial_rows(opened, ranking), every_trial, advise=True))


def _log_trainings(run: Path, folder: Path) -> None:
    from nas_altcalc.runs import open_run
    from nas_altcalc.training.tensorboard import log_epochs
    from nas_altcalc.views.rows import named_trainings

    opened = open_run(run)
    trainings = named_trainings(opened)
    for name, epochs in trainings.items():
        log_epochs(folder / name, epochs, opened.metric)
    say(f"Wrote the curves of {with_noun(len(trainings), 'training')}.")
    say(f"Next:\n  tensorboard --logdir {shlex.quote(str(folder))}")


def report(
    run: RunFolder,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The page. By default RUN/report.html.")] = None,
    data: MovedData = None,
    force: Force = False,
) -> None:
    """Write one HTML page on a run, which opens without a network."""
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
            "--name", metavar="OLD=NEW", help="A model's name in all files, as in 'trial 6=Ours'. May be repeated."
        ),
    ] = None,
    force: Force = False,
) -> None:
    """Write a run's tables as LaTeX, Markdown and CSV, its figures as SVG and PDF, and its methods."""
    names: dict[str, str] = {}
    for renaming in renamings or []:
        old, sign, new = (part.strip() for part in renaming.partition("="))
        if not sign:
            raise InputError(f"--name takes OLD=NEW, as in --name 'trial 6=Ours', and not `{renaming}`.")
        if old in names:
            raise InputError(f"--name gives `{old}` twice. Keep one.")
        names[old] = new
    print(*nas_altcalc.paper(run, out, formats=formats, names=names, force=force, progress=say), sep="\n")


def export(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="The folder that `search` wrote, or with --standalone `train`.")
    ],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The file to write. By default it is printed.")
    ] = None,
    trial: Annotated[int | None, typer.Option(help="This trial instead of the best.")] = None,
    pareto: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write every trial on the Pareto front into this folder.")
    ] = None,
    standalone: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a trained model as one model.py, with its weights.")
    ] = None,
    assignments: Assignments = None,
    force: Force = False,
) -> None:
    """Write the model that the verdict recommends, or else the search's pick, as a training config."""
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


COMMANDS = (results, confirm, compare, ablate, report, paper, export, replay)

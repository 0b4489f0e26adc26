"""The commands that run a search or look at its trials: `search`, `dashboard`, `results` and `replay`."""

import getpass
import shlex
import socket
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

import nas_altcalc
from nas_altcalc.cli.common import (
    Address,
    AsJson,
    Assignments,
    Encoding,
    Force,
    RunFolder,
    SpaceFile,
    Wait,
    command_line,
    overrides,
    print_blocks,
    print_json,
    python_arguments,
    say,
    search_overrides,
    showing_stages,
)
from nas_altcalc.messages import InputError, pluralise

if TYPE_CHECKING:
    from nas_altcalc.searching.policy import Progress


def search(
    space: SpaceFile,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The run folder. By default runs/NAME.")] = None,
    trials: Annotated[int | None, typer.Option(min=1, help="The number of trials, counting earlier ones.")] = None,
    time: Annotated[str | None, typer.Option(help="Stop after this long, such as 90m or 2h.")] = None,
    address: Address = None,
    wait: Wait = False,
    assignments: Assignments = None,
) -> None:
    """Search a space for its best model, or resume a search."""
    from nas_altcalc.space.loading import read_space

    changes = search_overrides(assignments, trials=trials, time=time)
    loaded = read_space(space, changes)  # a mistake shows before the imports below have loaded torch

    from nas_altcalc.cli.board import LiveBoard

    try:
        with LiveBoard() as board:
            folder = nas_altcalc.search(loaded, out, address=address, wait=wait, progress=board)
    except (KeyboardInterrupt, SystemExit):
        say("Stopped. Finished trials are kept, and the same command goes on from here.")
        raise
    _summarise(folder, board.progress)


def _summarise(folder: Path, progress: "Progress | None") -> None:
    """Say why the search ended, and print its leaders and the next steps."""
    from nas_altcalc.cli.board import leaders
    from nas_altcalc.runs import open_run
    from nas_altcalc.searching.ranking import Ranking
    from nas_altcalc.views.rows import overview, trial_rows

    run = open_run(folder)
    ranking = Ranking(run)
    budget = run.space.search.trials
    finished = [trial for trial in ranking.trials if trial.finished]
    if progress and monotonic() >= progress.deadline:
        say(f"The time of {run.space.search.time} is over. The same command goes on for as long again.")
        if not ranking.complete:
            say("No trial has finished yet. Their epochs are kept.")
            return
    elif len(finished) < budget:
        say(f"The space is used up: all of its candidates have been tried, in {len(finished)} trials.")
    elif not progress:
        say(f"The budget of {budget} trials is already spent. A larger --trials goes on.")
    if not ranking.complete:
        reasons = " ".join(dict.fromkeys(trial.failure for trial in finished if trial.failure))
        raise InputError(f"No trial has finished. {reasons}")
    shown = {trial.number for trial in leaders(ranking)}
    rows = [row for row in trial_rows(run, ranking) if row["number"] in shown or row.get("pareto")]
    print_blocks(overview(run, ranking, rows, every_trial=True))
    print("\nNext:")
    print(f"  {command_line('dashboard', folder)}")
    print(f"  {command_line('confirm', folder)}")
    print(f"  {command_line('export', folder, '-o', 'best.yaml')}")


def dashboard(
    run: RunFolder, port: Annotated[int, typer.Option(min=0, max=65535, help="The port; 0 takes any free one.")] = 8080
) -> None:
    """Watch a search in the Optuna dashboard, served on 127.0.0.1."""
    with suppress(KeyboardInterrupt):
        nas_altcalc.dashboard(run, port=port, ready=_announce)


def _announce(url: str) -> None:
    port = urlsplit(url).port
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "USER"
    tunnel = f"ssh -L {port}:127.0.0.1:{port} {user}@{socket.gethostname()}"
    print(f"{url}\nFrom another machine, first run: {tunnel}\nCtrl-C stops it.", flush=True)


def results(
    run: RunFolder,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, with a column for each choice.")] = False,
    every_trial: Annotated[bool, typer.Option("--all", help="List every trial, as --csv and --json do.")] = False,
    epochs: Annotated[bool, typer.Option("--epochs", help="List each trial's seeds and epochs.")] = False,
    effects: Annotated[bool, typer.Option("--effects", help="List each choice's effect, with its interval.")] = False,
    tensorboard: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write every training's curves here, for TensorBoard.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say which model to use and rank a run's models, also during a search."""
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
    from nas_altcalc.training.records import log_epochs
    from nas_altcalc.views.rows import named_trainings

    opened = open_run(run)
    trainings = named_trainings(opened)
    for name, epochs in trainings.items():
        log_epochs(folder / name, epochs, opened.metric)
    say(f"Wrote the curves of {pluralise(len(trainings), 'training')}.")
    say(f"Next:\n  tensorboard --logdir {shlex.quote(str(folder))}")


def replay(
    context: typer.Context,
    table: Annotated[Path, typer.Argument(help="A run folder, or its `results --epochs --csv`.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The plot of regret against compute.")] = Path("replay.html"),
    space: Annotated[Path | None, typer.Option(help="The table's space file, if its columns do not suffice.")] = None,
    trials: Annotated[int, typer.Option(min=1, help="Each search's budget, in whole trainings.")] = 20,
    repeats: Annotated[int, typer.Option(min=1, help="The number of searches with each strategy.")] = 60,
    assignments: Assignments = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Compare the search with TPE and random search, on finished trainings."""
    with showing_stages() as progress:
        result = nas_altcalc.replay(**python_arguments(context), overrides=overrides(assignments), progress=progress)
    say(f"Drew regret against compute in {out}.")
    if as_json:
        print_json(asdict(result))
    else:
        strategies = result.table()
        print_blocks([f"{result.sentence}\n", strategies, strategies.caption])

"""`search` and `dashboard`."""

import getpass
import socket
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

import nas_altcalc
from nas_altcalc.cli.common import Assignments, RunFolder, command_line, overrides, print_blocks, say
from nas_altcalc.messages import InputError

if TYPE_CHECKING:
    from nas_altcalc.searching.policies.search import Progress


def search(
    space: Annotated[Path, typer.Argument(help="The space file.")],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The run folder. By default runs/NAME.")] = None,
    trials: Annotated[int | None, typer.Option(min=1, help="The total, with those of earlier starts.")] = None,
    time: Annotated[str | None, typer.Option(help="Stop after this long, such as 90m or 2h.")] = None,
    address: Annotated[
        str | None,
        typer.Option(metavar="RAY", help="Join a Ray cluster: HOST:PORT or auto. By default RAY_ADDRESS, if set."),
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for a cluster to grow a node that fits a trial.")] = False,
    assignments: Assignments = None,
) -> None:
    """Search a space, or resume a run."""
    budgets = {f"search.{key}": value for key, value in {"trials": trials, "time": time}.items() if value is not None}
    changes = overrides(assignments, trials=trials, time=time) | budgets
    from nas_altcalc.space.loading import read_space

    loaded = read_space(space, changes)  # a mistake shows before torch has loaded
    from nas_altcalc.cli.board import LiveBoard

    try:
        with LiveBoard() as board:
            folder = nas_altcalc.search(loaded, out, address=address, wait=wait, progress=board)
    except (KeyboardInterrupt, SystemExit):
        say("Stopped. Finished trials are kept, and the same command goes on from here.")
        raise
    _summarise(folder, board.progress)


def _summarise(folder: Path, progress: "Progress | None") -> None:
    from nas_altcalc.cli.board import leaders
    from nas_altcalc.runs import open_run
    from nas_altcalc.searching.ranking import Ranking
    from nas_altcalc.views.rows import overview, trial_rows

    run = open_run(folder)
    ranking, budget = Ranking(run), run.space.search.trials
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
    run: RunFolder, port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8080
) -> None:
    """Open the Optuna dashboard on 127.0.0.1, also during a search."""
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


COMMANDS = (search, dashboard)

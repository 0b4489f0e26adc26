"""`confirm`: whether a search's winner is really better, and whether that lasts."""

from collections.abc import Callable
from typing import Any

from nas_altcalc.commands.judging import Judging
from nas_altcalc.errors import InputError
from nas_altcalc.files import PathLike
from nas_altcalc.runs import Run, open_run
from nas_altcalc.space import Overrides, load_space
from nas_altcalc.verdict.cost import Cost
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.verdict.questions import Effort, Question, confirmation
from nas_altcalc.verdict.result import Verdict
from nas_altcalc.verdict.trainings import Trainings

MAX_RUNGS = 10


def confirm(
    run: PathLike,
    *,
    against: PathLike = "up_down",
    seeds: int | None = None,
    finalists: int | None = None,
    tuning: int | None = None,
    final: bool = False,
    ladder: int | None = None,
    overrides: Overrides = None,
    dry_run: bool = False,
    data: PathLike | None = None,
    address: str | None = None,
    wait: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Verdict | Cost:
    """Retrain a run's finalists and controls on fresh seeds, and test the winner against a preset or a config file.

    Every model has the winner's size, and `tuning` trainings to choose its recipe. `seeds`, `finalists` and `tuning`
    default to the last look's, or to 5, 3 and a share of the search's trainings.
    `final` judges at the space's `final` settings, changed by `overrides`, and `ladder` at so many scales up to those.
    The same call again gives the stored verdict. With `dry_run` it gives the cost instead, and trains nothing.
    """
    opened, effort = open_run(run), Effort(seeds, tuning)
    effort.check()
    if finalists is not None and finalists < 1:
        raise InputError(f"--finalists must be 1 or more, not {finalists}.")
    if ladder is not None and not 2 <= ladder <= MAX_RUNGS:
        raise InputError(f"--ladder must be from 2 to {MAX_RUNGS}, not {ladder}. --final gives the top rung alone.")
    if overrides and not (final or ladder):
        raise InputError("--set changes the `final` settings, so give it with --final or --ladder.")
    settings = _final_settings(opened, overrides) if final or ladder else {}

    def ask(trainings: Trainings, looks: Looks) -> Question:
        return confirmation(trainings, looks, effort, str(against), finalists, settings, ladder or 1)

    return Judging(opened, data, address, wait, progress).answer(ask, dry_run)


def _final_settings(run: Run, overrides: Overrides) -> dict[str, Any]:
    changes = {f"final.{key.removeprefix('final.')}": value for key, value in (overrides or {}).items()}
    if not any((settings := load_space(run.space, changes).final).values()):
        raise InputError(
            f"The space of {run.path} has no `final` settings. Name them here, as with --set training.epochs=30."
        )
    return settings

"""`ablate`: which of a winner's choices earn their place."""

from collections.abc import Callable

from nas_altcalc.commands.confirm import final_settings
from nas_altcalc.commands.judging import Judging
from nas_altcalc.files import PathLike
from nas_altcalc.messages import InputError
from nas_altcalc.runs import open_run
from nas_altcalc.space import Overrides
from nas_altcalc.verdict.cost import Cost
from nas_altcalc.verdict.finalists import chosen_trial
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.verdict.questions import Effort, Question, ablation
from nas_altcalc.verdict.result import Verdict
from nas_altcalc.verdict.trainings import Trainings


def ablate(
    run: PathLike,
    *,
    against: PathLike | None = None,
    trial: int | None = None,
    seeds: int | None = None,
    tuning: int | None = None,
    final: bool | None = None,
    overrides: Overrides = None,
    dry_run: bool = False,
    data: PathLike | None = None,
    address: str | None = None,
    wait: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Verdict | Cost:
    """Test `trial`, else the confirmed winner, else the search's pick, with one choice at a time put back.

    The choices are put back to those of `against`: by default the verdict's reference, or else `up_down`.
    Each variant has the winner's size, and `tuning` trainings to choose its recipe.
    The scale is that of the verdict, unless `final` asks for the `final` settings, changed by `overrides`, or is false.
    With `dry_run` it gives the cost instead, and trains nothing.
    """
    opened, effort = open_run(run), Effort(seeds, tuning)
    effort.check()
    if overrides and not final:
        raise InputError("--set changes the `final` settings, so give it with --final.")

    def ask(trainings: Trainings, looks: Looks) -> Question:
        verdict = looks.verdict
        reference = str(against or (verdict.against if verdict else "up_down"))
        settings = verdict.final if verdict and final is not False else {}
        if final and (overrides or not settings):
            settings = final_settings(opened, overrides)
        chosen = chosen_trial(opened, trainings.ranking, looks, trial)
        return ablation(trainings, looks, effort, chosen, reference, settings)

    return Judging(opened, data, address, wait, progress).answer(ask, dry_run)

"""`ablate`: which of a winner's choices earn their place."""

from collections.abc import Callable

from nas_altcalc.commands.judging import Judging
from nas_altcalc.files import PathLike
from nas_altcalc.runs import open_run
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
    dry_run: bool = False,
    data: PathLike | None = None,
    address: str | None = None,
    wait: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Verdict | Cost:
    """Test `trial`, else the confirmed winner, else the search's pick, with one choice at a time put back.

    The choices are put back to those of `against`: by default the verdict's reference, or else `up_down`.
    Each variant has the winner's size, and `tuning` trainings to choose its recipe.
    With `dry_run` it gives the cost instead, and trains nothing.
    """
    opened, effort = open_run(run), Effort(seeds, tuning)
    effort.check()

    def ask(trainings: Trainings, looks: Looks) -> Question:
        reference = str(against or (looks.verdict.comparisons[0].name if looks.verdict else "up_down"))
        return ablation(trainings, looks, effort, chosen_trial(opened, trainings.ranking, looks, trial), reference)

    return Judging(opened, data, address, wait, progress).answer(ask, dry_run)

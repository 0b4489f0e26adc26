"""`confirm`: whether a search's winner is really better, and whether that lasts."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from nas_altcalc.commands.compare import compare
from nas_altcalc.commands.data_sets import DataSets
from nas_altcalc.commands.judging import Judging
from nas_altcalc.files import PathLike, Paths
from nas_altcalc.messages import InputError
from nas_altcalc.runs import Run, open_run
from nas_altcalc.space import Overrides, load_config, load_space
from nas_altcalc.space.overlay import writes
from nas_altcalc.space.recipes import DECAY, OPTIMIZER, TUNABLE
from nas_altcalc.verdict.cost import Cost
from nas_altcalc.verdict.finalists import chosen_trial
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.verdict.models import SIZE_KEYS, Model
from nas_altcalc.verdict.questions import Effort, Question, confirmation
from nas_altcalc.verdict.result import Verdict
from nas_altcalc.verdict.trainings import Trainings

MAX_RUNGS = 10


def confirm(
    run: PathLike,
    *,
    against: PathLike = "up_down",
    trial: int | None = None,
    seeds: int | None = None,
    finalists: int | None = None,
    tuning: int | None = None,
    final: bool = False,
    ladder: int | None = None,
    overrides: Overrides = None,
    dry_run: bool = False,
    data: PathLike | None = None,
    also_on: Paths = (),
    address: str | None = None,
    wait: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Verdict | Cost:
    """Retrain a run's finalists and controls on fresh seeds, and test the winner against a preset or a config file.

    Every model has the winner's size, and `tuning` trainings to choose its recipe. `seeds`, `finalists` and `tuning`
    default to the last look's, or to 5, 3 and a share of the search's trainings.
    `trial` is tested in the place of the best finalist.
    `final` judges at the space's `final` settings, changed by `overrides`, and `ladder` at so many scales up to those.
    `also_on` are further data sets on which the winner meets the reference, for one verdict over all.
    The same call again gives the stored verdict. With `dry_run` it gives the cost instead, and trains nothing.
    """
    opened, effort = open_run(run), Effort(seeds, tuning)
    effort.check()
    if finalists is not None and finalists < 1:
        raise InputError(f"--finalists must be 1 or more, not {finalists}.")
    if finalists is not None and trial is not None:
        raise InputError("--trial names the model to test, so there are no --finalists. Give one of the two.")
    if ladder is not None and not 2 <= ladder <= MAX_RUNGS:
        raise InputError(f"--ladder must be from 2 to {MAX_RUNGS}, not {ladder}. --final gives the top rung alone.")
    if overrides and not (final or ladder):
        raise InputError("--set changes the `final` settings, so give it with --final or --ladder.")
    settings = final_settings(opened, overrides) if final or ladder else {}

    def ask(trainings: Trainings, looks: Looks) -> Question:
        named = None if trial is None else chosen_trial(opened, trainings.ranking, looks, trial)
        return confirmation(trainings, looks, effort, str(against), finalists, named, settings, ladder or 1)

    further = [also_on] if isinstance(also_on, str | Path) else list(also_on)  # type: ignore[arg-type]
    data_sets = DataSets.of(further, opened, data) if further else None
    answer = Judging(opened, data, address, wait, progress).answer(ask, dry_run)
    if not data_sets:
        return answer
    question = ask(Trainings(opened), Looks.of(opened.path))
    plan, resources = question.plan, {"resources": opened.record["space"]["resources"]}
    if not question.models or question.models[0].identity == question.models[1].identity:
        raise InputError(
            "--also-on needs a tuned verdict on a winner that is not the reference. See --against and --tuning."
        )
    configs = [_for_other_data(model, plan.final) | resources for model in question.models[:2]]
    options: dict[str, Any] = {"seeds": plan.seeds, "tuning": plan.tuning, "address": address, "wait": wait}
    on_one = partial(compare, configs, **options, progress=progress)
    return data_sets.ask(on_one, opened.path / "also-on", dry_run, force=False, progress=progress, first=answer)


def _for_other_data(model: Model, final: dict[str, Any]) -> dict[str, Any]:
    """Without its recipe and a control's size, which `compare` then chooses anew for that data."""
    tree = load_config(model.config, final).model_dump(mode="json", exclude={"data"})
    tree["name"] = model.name
    tuned = [key for key in model.ranges if key in TUNABLE and not writes(final, key)]
    tuned += [OPTIMIZER] if DECAY in tuned else []
    for key in [*tuned, SIZE_KEYS[0]] if model.matched else tuned:
        section, name = key.split(".")
        del tree[section][name]
    return tree


def final_settings(run: Run, overrides: Overrides) -> dict[str, Any]:
    changes = {f"final.{key.removeprefix('final.')}": value for key, value in (overrides or {}).items()}
    if not any((settings := load_space(run.space, changes).final).values()):
        raise InputError(
            f"The space of {run.path} has no `final` settings. Name them here, as with --set training.epochs=30."
        )
    return settings

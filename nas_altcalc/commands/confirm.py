"""`confirm` and `ablate`: whether a search's winner is really better, and which of its choices make it so."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from nas_altcalc.commands.compare import compare
from nas_altcalc.commands.judging import DataSets, answer
from nas_altcalc.files import PathLike, Paths
from nas_altcalc.messages import InputError
from nas_altcalc.runs import Run, open_run
from nas_altcalc.space import Overrides, load_config, load_space
from nas_altcalc.space.overlay import writes
from nas_altcalc.space.recipes import DECAY, OPTIMIZER, TUNABLE
from nas_altcalc.verdict.cost import Cost
from nas_altcalc.verdict.looks import Looks, chosen_trial
from nas_altcalc.verdict.models import HIDDEN_SIZE, Model
from nas_altcalc.verdict.questions import Effort, Question, ablation, confirmation
from nas_altcalc.verdict.result import Verdict
from nas_altcalc.verdict.trainings import Trainings
from nas_altcalc.verdict.upgrade import format_1_plan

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
    The same call again returns the stored verdict. With `dry_run` it returns the cost instead, and trains nothing.
    """
    opened, effort = open_run(run), Effort(seeds, tuning)
    if finalists is not None and finalists < 1:
        raise InputError(f"--finalists must be 1 or more, not {finalists}.")
    if finalists is not None and trial is not None:
        raise InputError("--trial names the model to test, so there are no --finalists. Give one of the two.")
    if ladder is not None and not 2 <= ladder <= MAX_RUNGS:
        raise InputError(f"--ladder must be from 2 to {MAX_RUNGS}, not {ladder}. --final gives the top rung alone.")
    if overrides and not (final or ladder):
        raise InputError("--set changes the `final` settings, so give it with --final or --ladder.")
    settings = _final_settings(opened, overrides) if final or ladder else {}

    def ask(trainings: Trainings, looks: Looks) -> Question:
        named = None if trial is None else chosen_trial(trainings.ranking, looks, trial)
        question = confirmation(trainings, looks, effort, str(against), finalists, named, settings, ladder or 1)
        stored = format_1_plan(opened, looks, question.plan) if tuning is None else None
        return Question(stored, []) if stored else question

    further = [also_on] if isinstance(also_on, str | Path) else list(also_on)  # type: ignore[arg-type]
    data_sets = DataSets.of(further, opened, data) if further else None
    on_searched_data = answer(opened, ask, dry_run, data, address, wait, progress)
    if data_sets is None:
        return on_searched_data

    question = ask(Trainings(opened), Looks.of(opened.path))
    plan, resources = question.plan, {"resources": opened.record["space"]["resources"]}
    if not question.models or question.models[0].identity == question.models[1].identity:
        raise InputError(
            "--also-on needs a tuned verdict on a winner that is not the reference. See --against and --tuning."
        )
    configs = [_for_other_data(model, plan.final) | resources for model in question.models[:2]]
    options: dict[str, Any] = {"seeds": plan.seeds, "tuning": plan.tuning, "address": address, "wait": wait}
    compare_on = partial(compare, configs, **options, progress=progress)
    return data_sets.answer(compare_on, opened.path / "also-on", dry_run, False, progress, first=on_searched_data)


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
    By default the scale is the verdict's. `final=True` asks for the space's `final` settings, changed by `overrides`,
    and `final=False` for the search's.
    With `dry_run` it returns the cost instead, and trains nothing.
    """
    opened, effort = open_run(run), Effort(seeds, tuning)
    if overrides and not final:
        raise InputError("--set changes the `final` settings, so give it with --final.")

    def ask(trainings: Trainings, looks: Looks) -> Question:
        verdict = looks.verdict
        reference = str(against or (verdict.against if verdict else "up_down"))
        settings = verdict.final if verdict and final is not False else {}
        if final and (overrides or not settings):
            settings = _final_settings(opened, overrides)
        chosen = chosen_trial(trainings.ranking, looks, trial)
        return ablation(trainings, looks, effort, chosen, reference, settings)

    return answer(opened, ask, dry_run, data, address, wait, progress)


def _for_other_data(model: Model, final: dict[str, Any]) -> dict[str, Any]:
    """Return a model's config without its recipe or a matched size, so that `compare` chooses those anew."""
    tree = load_config(model.config, final).model_dump(mode="json", exclude={"data"})
    tree["name"] = model.name
    left_out = [key for key in model.ranges if key in TUNABLE and not writes(final, key)]
    if DECAY in left_out:
        left_out.append(OPTIMIZER)
    if model.matched:
        left_out.append(HIDDEN_SIZE)
    for key in left_out:
        section, name = key.split(".")
        del tree[section][name]
    return tree


def _final_settings(run: Run, overrides: Overrides) -> dict[str, Any]:
    changes = {f"final.{key.removeprefix('final.')}": value for key, value in (overrides or {}).items()}
    settings = load_space(run.space, changes).final
    if not any(settings.values()):
        raise InputError(
            f"The space of {run.path} has no `final` settings. Name them here, as with --set training.epochs=30."
        )
    return settings

"""What `confirm`, `ablate` and `compare` ask: which models meet, on how many seeds, and after how much tuning."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from nas_altcalc.errors import InputError
from nas_altcalc.routing import Config, Impossible, candidate_key, count_parameters, model_key
from nas_altcalc.routing.sizing import resized
from nas_altcalc.routing.wiring import layer_parameters
from nas_altcalc.runs import Candidate, Request, Run, Trial
from nas_altcalc.space.recipes import DROPOUT, TUNABLE, built_in_range, has_built_in_rates
from nas_altcalc.verdict.finalists import best_trials, digest, settled_config, space_digest
from nas_altcalc.verdict.looks import Looks, Plan
from nas_altcalc.verdict.models import (
    SIZE_KEYS,
    Model,
    changed,
    plainly_routed,
    reference_config,
    sized_like,
    values_at,
    variants,
)
from nas_altcalc.verdict.result import Finalist, Role
from nas_altcalc.verdict.statistics import MAX_SEEDS, MIN_SEEDS
from nas_altcalc.verdict.trainings import Stage, Trainings
from nas_altcalc.verdict.tuning import steps_of

SEEDS, FINALISTS, FINALIST_SEEDS = 5, 3, 3
ONE_SWEEP = 7  # trainings: a recipe, and a step both ways in each of three keys
MAX_TUNING = 10_000
LEFT_TO_COMPARE = (*TUNABLE, SIZE_KEYS[0])  # what `compare` makes fair where a config does not write it
_MOST_BY_DEFAULT = 20  # trainings of tuning, by when a coordinate search has settled


@dataclass(frozen=True)
class Question:
    plan: Plan
    models: Sequence[Model]  # the winner, the reference, then the other controls
    stages: Sequence[Stage] = ()  # that chose the winner
    plain_routing: str | None = None  # the name of the winner's architecture under plain routing, if that is another


class Effort(NamedTuple):
    """As it was asked for. None is as last time, or else the default."""

    seeds: int | None = None
    tuning: int | None = None

    def check(self) -> None:
        if self.seeds is not None and not MIN_SEEDS <= self.seeds <= MAX_SEEDS:
            raise InputError(
                f"--seeds must be from {MIN_SEEDS} to {MAX_SEEDS}, not {self.seeds}: fewer give no honest interval."
            )
        if self.tuning is not None and not 0 <= self.tuning <= MAX_TUNING:
            raise InputError(f"--tuning must be from 0 to {MAX_TUNING:,} trainings, not {self.tuning}.")

    def seeds_after(self, earlier: Iterable[Plan]) -> int:
        """`earlier` are the looks that asked the same question, the latest first."""
        last = next((plan.seeds for plan in earlier), None)
        if last and self.seeds and self.seeds < last:
            raise InputError(f"This was tested on {last} seeds, and none may be taken back. Give as many or more.")
        return self.seeds or last or SEEDS


def confirmation(
    trainings: Trainings,
    looks: Looks,
    effort: Effort,
    against: str,
    most: int | None,
    final: dict[str, Any],
    rungs: int,
) -> Question:
    """The best of `most` finalists, against the reference, the baselines and itself under plain routing."""
    run, earlier = trainings.run, looks.plans("confirm")
    reference = reference_config(run.space, against)
    most = most or next((plan.most_finalists for plan in earlier), FINALISTS)
    trials = {trial.number: trial for trial in best_trials(run, trainings.ranking)[:most]}
    # More seeds or another reference test the same winner: it is never chosen again once the test split is known.
    chosen = next((plan.finalists for plan in earlier if plan.numbers == list(trials)), None)
    finalists, stages = (chosen, []) if chosen else _retrained(trainings, list(trials.values()))
    plan = Plan(
        against=against,
        seeds=effort.seeds_after(plan for plan in earlier if plan.final == final),
        most_finalists=most,
        finalists=finalists,
        higher_is_better=run.metric.higher_is_better,
        final=final,
        rungs=rungs,
        space=space_digest(run.space),
    )
    if effort.tuning is None and (stored := _of_format_1(run, looks, plan)):
        return Question(stored, [])
    first, *others = (trials[number] for number in plan.placings)
    winner = _winner(trainings, first)

    def control(name: str, role: Role, config: Config) -> Model:
        return _control(trainings, winner, name, role, sized_like(config, winner.config, run.data_sizes))

    plain = control(f"{winner.name}, plain routing", "plain_routing", plainly_routed(winner.config))
    controls = [control(against, "reference", reference)]
    if others and _identity(controls[0]) == _identity(winner):  # what is left to learn is how far the rest are behind
        controls.append(control(trainings.ranking.name(others[0]), "runner_up", settled_config(others[0])))
    controls += [control(name, "baseline", run.space.baseline(name)) for name in run.space.search.baselines]
    distinct: dict[str, Model] = {}
    for model in (controls[0], winner, *controls[1:], plain):
        distinct.setdefault(_identity(model), model)
    models = [winner, *(model for model in distinct.values() if model is not winner)]
    plain_name = None if _identity(plain) == _identity(winner) else distinct[_identity(plain)].name
    return Question(_completed(plan, models, effort, looks, _default_tuning(run, models)), models, stages, plain_name)


def ablation(trainings: Trainings, looks: Looks, effort: Effort, trial: Trial, against: str) -> Question:
    """`trial`, against itself with one choice at a time put back to the reference's."""
    run = trainings.run
    winner = _winner(trainings, trial)
    if not (found := variants(run.space, winner.config, reference_config(run.space, against))):
        raise InputError(
            f"Trial {trial.number} is {against} itself, so it has no choice to put back. "
            "Name another with --trial, or another reference with --against."
        )
    models = [replace(winner, shown=tuple({key: None for variant in found for key in variant.put_back}))]
    for variant in found:
        matched = variant.put_back.keys().isdisjoint(SIZE_KEYS)
        config = sized_like(variant.config, winner.config, run.data_sizes) if matched else variant.config
        model = _control(trainings, winner, variant.name, "ablation", config)
        models.append(replace(model, matched=matched, shown=tuple(variant.put_back)))
    plan = Plan(
        command="ablate",
        against=against,
        seeds=effort.seeds_after(plan for plan in looks.plans("ablate") if plan.winner == trial.number),
        finalists=[_finalist(trainings, trial)],
        higher_is_better=run.metric.higher_is_better,
    )
    return Question(_completed(plan, models, effort, looks, _default_tuning(run, models)), models)


def comparison(
    run: Run, looks: Looks, effort: Effort, configs: Mapping[str, Config], left_out: Sequence[Set[str]]
) -> Question:
    """The first config, against the others. `left_out` has, for each, the keys that its file does not write."""
    asked = [Candidate.of(config).key for config in configs.values()]
    earlier = [plan for plan in looks.plans("compare") if plan.candidates == asked]
    settings = [config.training.model_dump(exclude={"seed"}) for config in configs.values()]
    shown = tuple(f"training.{key}" for key in settings[0] if any(one[key] != settings[0][key] for one in settings))
    # The first is tuned in no key that a rival is denied. Where all is written, only --tuning can mean to change it.
    tuned = [[key for key in TUNABLE if key in keys] for keys in left_out]
    tuned[0] = [key for key in TUNABLE if all(key in keys for keys in left_out)]
    tuned = tuned if any(tuned) else [list(TUNABLE)] * len(tuned)
    default = ONE_SWEEP if any(keys & {*TUNABLE} for keys in left_out[1:]) else 0

    models: list[Model] = []
    for place, (name, config) in enumerate(configs.items()):
        if place and SIZE_KEYS[0] in left_out[place]:
            config = _as_large_as(config, models[0].config, run)
        ranges = {key: built_in_range(key, config.architecture) for key in tuned[place]}
        guess = {key: choice.typical for key, choice in ranges.items()}
        role: Role = "winner" if place == 0 else "reference" if place == 1 else "rival"
        steps = {key: choice.values for key, choice in ranges.items()}
        models.append(Model(name, role, config, steps, second_start=guess, shown=shown))
    wider = _as_large_as(models[1].config, models[0].config, run)
    if count_parameters(wider, run.data_sizes) > count_parameters(models[1].config, run.data_sizes):
        models.append(replace(models[1], name=f"{models[1].name}, widened", role="size_matched", config=wider))
    plan = Plan(
        command="compare",
        against=", ".join(list(configs)[1:]),
        seeds=effort.seeds_after(earlier),
        higher_is_better=run.metric.higher_is_better,
        candidates=asked,
    )
    return Question(_completed(plan, models, effort, looks, default), models)


def _of_format_1(run: Run, looks: Looks, plan: Plan) -> Plan | None:
    """Its plan says too little to tell whether a verdict still holds. It does until the search is started again."""
    started = run.record["starts"][-1]["time"] or ""
    asked = plan.model_copy(update={"space": None}).question
    stored = (look for look in reversed(looks.looks) if look.verdict and look.time >= started)
    return next((look.plan for look in stored if look.plan.question == asked), None)


def _as_large_as(config: Config, winner: Config, run: Run) -> Config:
    return resized(config, layer_parameters(winner, run.data_sizes), run.data_sizes, embedding=False)


def _retrained(trainings: Trainings, trials: list[Trial]) -> tuple[list[Finalist], list[Stage]]:
    seeds = range(FINALIST_SEEDS if len(trials) > 1 else 0)
    requests = [[trainings.fresh(settled_config(trial), "finalist", index) for index in seeds] for trial in trials]
    names = map(trainings.ranking.name, trials)
    named = {request: name for name, seeded in zip(names, requests, strict=True) for request in seeded}
    if named and all(request.training in trainings.failures for request in named):
        raise InputError(f"No finalist could be trained. {trainings.reasons(named)}")
    finalists = [_finalist(trainings, trial, seeded) for trial, seeded in zip(trials, requests, strict=True)]
    return finalists, [Stage("Choosing among the finalists", named)]


def _finalist(trainings: Trainings, trial: Trial, requests: Sequence[Request] = ()) -> Finalist:
    return Finalist(
        number=trial.number,
        name=trainings.ranking.name(trial),
        routing=trial.routing,
        search_score=trial.score,
        scores=trainings.validation(requests),
        failed=-trainings.merit(requests)[0],
    )


def _winner(trainings: Trainings, trial: Trial) -> Model:
    run = trainings.run
    choices, settings = run.space.recipe, run.space.settings
    if not run.is_fair:  # its record writes every key, so those at their defaults are taken to have been left out
        defaults = values_at(Config(), TUNABLE)
        unwritten = [key for key, value in values_at(settings, TUNABLE).items() if value == defaults[key]]
        choices = {key: built_in_range(key, settings.architecture) for key in unwritten} | choices
    return Model(
        name=trainings.ranking.name(trial),
        role="winner",
        config=settled_config(trial),
        ranges={key: steps_of(choice) for key, choice in choices.items()},
        rate_follows_width=has_built_in_rates(choices, settings.architecture),
    )


def _control(trainings: Trainings, winner: Model, name: str, role: Role, config: Config) -> Model:
    """Its tuning starts from the winner's recipe, and from its own best in the search."""
    with suppress(Impossible):  # such as a rate of output dropout for each of the winner's outputs
        candidate_key(alike := changed(config, values_at(winner.config, winner.ranges)))
        config = alike
    key = model_key(config)
    searched = (trial.candidate.config for trial in trainings.ranking.complete if trial.model == key)
    best = None if key == model_key(winner.config) else next(searched, None)
    start = values_at(best, winner.ranges) if best else {}
    model = replace(winner, name=name, role=role, config=config, second_start=start, matched=True)
    if config.architecture.routed == winner.config.architecture.routed:
        return model
    # Another kind of decoder has ranges of its own, and starts from their best guess.
    sizes = config.architecture.model_copy(
        update={"hidden_size": trainings.run.space.settings.architecture.hidden_size}
    )
    own = {key: built_in_range(key, sizes) for key in trainings.run.space.built_in_recipe if key != DROPOUT}
    config = changed(config, {key: choice.typical for key, choice in own.items()})
    return replace(model, config=config, ranges={**model.ranges, **{key: own[key].values for key in own}})


def _identity(model: Model) -> str:
    return Candidate.of(model.config).key


def _default_tuning(run: Run, models: Sequence[Model]) -> int:
    """The models share what the search trained and 16 trainings more, so a verdict costs about as its search did."""
    epochs = sum(len(history) for trial in run.trials() for history in trial.histories.values())
    searched = max(math.ceil(epochs / models[0].config.training.all_epochs), 6)
    return min(max((searched + 16) // max(len(models), 3), 2), _MOST_BY_DEFAULT)


def _completed(plan: Plan, models: Sequence[Model], effort: Effort, looks: Looks, default_tuning: int) -> Plan:
    """Its tuning is that of the look which it repeats, else the last one's of this winner, else the default."""
    content = [(_identity(model), model.role, dict(model.ranges), model.second_start) for model in models]
    plan = plan.model_copy(update={"models": digest(content)})
    earlier = [look.plan for look in reversed(looks.looks) if look.plan.models]
    alike = [other for other in earlier if other.question == plan.question]
    alike += [other for other in earlier if (other.winner, other.candidates) == (plan.winner, plan.candidates)]
    tuning = next((other.tuning for other in alike), default_tuning) if effort.tuning is None else effort.tuning
    return plan.model_copy(update={"tuning": tuning if any(model.ranges for model in models) else 0})

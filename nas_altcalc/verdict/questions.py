"""What `confirm`, `ablate` and `compare` ask: which models meet, on how many seeds, and after how much tuning."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

from nas_altcalc.messages import InputError
from nas_altcalc.routing import Config, DataSizes, Impossible, candidate_key, model_key
from nas_altcalc.runs import Request, Run, Trial
from nas_altcalc.space.recipes import DECAY, DROPOUT, OPTIMIZER, RATE, BuiltInRanges
from nas_altcalc.verdict.finalists import best_trials, digest, settled_config, space_digest
from nas_altcalc.verdict.looks import Looks, Plan
from nas_altcalc.verdict.models import (
    SIZE_KEYS,
    Model,
    changed,
    made_fair,
    plainly_routed,
    reference_config,
    sized_like,
    values_at,
    variants,
    with_other_sizes_of,
)
from nas_altcalc.verdict.result import RIVALS, Command, Finalist, Role, Verdict
from nas_altcalc.verdict.statistics import MAX_SEEDS, MIN_SEEDS
from nas_altcalc.verdict.trainings import Stage, Trainings
from nas_altcalc.verdict.tuning import steps_of

SEEDS, FINALISTS, FINALIST_SEEDS = 5, 3, 3
COMPARE_TUNING = 7  # trainings
MAX_TUNING = 10_000
_MOST_BY_DEFAULT = 20  # trainings of tuning


@dataclass(frozen=True)
class Question:
    plan: Plan
    models: Sequence[Model]  # the winner, the reference, then the other controls
    stages: Sequence[Stage] = ()  # that chose the winner
    plain_routing: str | None = None  # the name of the winner's architecture under plain routing, if that is another


class Effort(NamedTuple):
    """As it was asked for. None means as last time, or else the default."""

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
    named: Trial | None,
    final: dict[str, Any],
    rungs: int,
) -> Question:
    """The `named` trial or the best of `most` finalists, against the reference, the baselines and plain routing."""
    run, earlier = trainings.run, looks.plans("confirm")
    reference = reference_config(run.space, against)
    most = most or next((plan.most_finalists for plan in earlier if plan.most_finalists), FINALISTS)
    trials = {trial.number: trial for trial in ([named] if named else best_trials(run, trainings.ranking)[:most])}
    # More seeds or another reference test the same winner: it is never chosen again once the test split is known.
    chosen = next((plan.finalists for plan in earlier if plan.numbers == list(trials)), None)
    finalists, stages = (chosen, []) if chosen else _retrained(trainings, list(trials.values()))
    plan = Plan(
        against=against,
        seeds=effort.seeds_after(plan for plan in earlier if plan.final == final),
        most_finalists=0 if named else most,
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
    plain = _control(trainings, winner, f"{winner.name}, plain routing", "plain_routing", plainly_routed(winner.config))
    controls = [_control(trainings, winner, against, "reference", reference)]
    if others and controls[0].identity == winner.identity:  # what is left to learn is how far the rest are behind
        second = trainings.ranking.name(others[0])
        controls.append(_control(trainings, winner, second, "runner_up", settled_config(others[0])))
    for name in run.space.search.baselines:
        controls.append(_control(trainings, winner, name, "baseline", run.space.baseline(name)))
    models = made_fair([winner, *controls, plain], run.data_sizes)
    plainly = next(model for model in models if model.identity == plain.identity)
    plan = _completed(_about(plan, models), models, effort, looks, _default_tuning(run, models))
    return Question(plan, models, stages, None if plainly is winner else plainly.name)


def ablation(
    trainings: Trainings, looks: Looks, effort: Effort, trial: Trial, against: str, final: dict[str, Any]
) -> Question:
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
        model = _control(trainings, winner, variant.name, "ablation", variant.config, matched)
        models.append(replace(model, shown=tuple(variant.put_back)))
    models = made_fair(models, run.data_sizes)

    def earlier(command: Command) -> list[Plan]:
        return [plan for plan in looks.plans(command) if (plan.winner, plan.final) == (trial.number, final)]

    # On the seeds of its verdict, a model keeps the test score that it had there.
    is_first = not (effort.seeds or earlier("ablate"))
    plan = Plan(
        command="ablate",
        against=against,
        seeds=effort.seeds_after(earlier("confirm" if is_first else "ablate")),
        finalists=[_finalist(trainings, trial)],
        higher_is_better=run.metric.higher_is_better,
        final=final,
    )
    return Question(_completed(_about(plan, models), models, effort, looks, _default_tuning(run, models)), models)


def contenders(
    configs: Mapping[str, Config], left_out: Sequence[Set[str]], built_in: BuiltInRanges, data: DataSizes
) -> list[Model]:
    """The models of `compare`. `left_out` has, for each config, the keys that it does not write."""
    settings = [config.training.model_dump(exclude={"seed"}) for config in configs.values()]
    shown = tuple(f"training.{key}" for key in settings[0] if any(one[key] != settings[0][key] for one in settings))
    # The first is tuned in no key that a rival is denied. Where all is written, only --tuning can mean to change it.
    tuned = [[key for key in built_in.keys if key in keys] for keys in left_out]
    tuned[0] = [key for key in built_in.keys if all(key in keys for keys in left_out)]
    tuned = tuned if any(tuned) else [[key for key in built_in.keys if key != DECAY]] * len(tuned)
    models: list[Model] = []
    for index, (name, config) in enumerate(configs.items()):
        role: Role = "winner" if index == 0 else "reference" if index == 1 else "rival"
        matched = index > 0 and SIZE_KEYS[0] in left_out[index]
        config = changed(config, {OPTIMIZER: "adamw"}) if DECAY in tuned[index] else config
        model = Model(name, role, sized_like(config, models[0].config, data) if matched else config, matched=matched)
        ranges = {key: built_in.of(key, model.config) for key in tuned[index]}
        guess = {key: choice.typical for key, choice in ranges.items()}
        steps = {key: choice.values for key, choice in ranges.items()}
        models.append(
            replace(model, ranges=steps, second_start=guess, is_unset=left_out[index] >= guess.keys(), shown=shown)
        )
    models = made_fair(models, data)
    for first, second in combinations(models, 2):
        if first.identity == second.identity:
            raise InputError(
                f"{first.name} and {second.name} are the same model with the same training settings. Give it once."
            )
    return models


def comparison(run: Run, looks: Looks, effort: Effort, models: Sequence[Model], is_all_written: bool) -> Question:
    """The first of the `contenders` against the others. `is_all_written` says that no rival leaves its recipe open."""
    rivals = [model for model in models if model.role in RIVALS]
    plan = Plan(
        command="compare",
        against=", ".join(model.name for model in rivals),
        seeds=SEEDS,
        higher_is_better=run.metric.higher_is_better,
        candidates=[models[0].identity, *sorted(model.identity for model in rivals)],
    )
    plan = _about(plan, models)
    seeds = effort.seeds_after(other for other in looks.plans("compare") if other.models == plan.models)
    plan = plan.model_copy(update={"seeds": seeds})
    return Question(_completed(plan, models, effort, looks, 0 if is_all_written else COMPARE_TUNING), models)


def as_asked(verdict: Verdict, stored: Plan, question: Question) -> Verdict:
    """A stored verdict, with its models named and ordered as `question` has them. Only their identities must agree."""
    if not question.models:
        return verdict
    winner, *controls = question.models
    identities = stored.identities[1:] or [model.identity for model in controls]
    old_names = dict(zip(identities, (control.name for control in verdict.comparisons), strict=False))
    names = {old_names[model.identity]: model.name for model in controls}
    verdict = verdict.renamed({verdict.winner.name: winner.name} | names)
    roles = {model.name: model.role for model in controls}
    order = [*roles, *(f"{name}, equal compute" for name in roles)]
    comparisons = [
        control.model_copy(update={"role": roles.get(control.name, control.role)})
        for control in sorted(verdict.comparisons, key=lambda control: order.index(control.name))
    ]
    plan = question.plan
    return verdict.model_copy(update={"comparisons": comparisons, "against": plan.against, "finalists": plan.finalists})


def _of_format_1(run: Run, looks: Looks, plan: Plan) -> Plan | None:
    """Its plan says too little to tell whether a verdict still holds. It does until the search is started again."""
    started = run.record["starts"][-1]["time"] or ""
    asked = plan.model_copy(update={"space": None}).question
    stored = (look for look in reversed(looks.looks) if look.verdict and look.time >= started)
    return next((look.plan for look in stored if look.plan.question == asked), None)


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
        failed=trainings.failed(requests),
    )


def _winner(trainings: Trainings, trial: Trial) -> Model:
    run = trainings.run
    choices, settings, built_in = run.space.recipe, run.space.settings, run.space.search.ranges
    if not run.is_fair:  # its record writes every key, so those at their defaults are taken to have been left out
        defaults = values_at(Config(), built_in.keys)
        unwritten = [key for key, value in values_at(settings, built_in.keys).items() if value == defaults[key]]
        choices = {key: built_in.of(key, settings) for key in unwritten} | choices
    return Model(
        name=trainings.ranking.name(trial),
        role="winner",
        config=settled_config(trial),
        ranges={key: steps_of(choice) for key, choice in choices.items()},
        built_in_rates=built_in if choices.get(RATE) == built_in.of(RATE, settings) else None,
    )


def _control(trainings: Trainings, winner: Model, name: str, role: Role, config: Config, matched: bool = True) -> Model:
    """Its tuning starts from the winner's recipe, and from its own best in the search."""
    if matched:
        config = sized_like(with_other_sizes_of(config, winner.config), winner.config, trainings.run.data_sizes)
    with suppress(Impossible):  # such as a rate of output dropout for each of the winner's outputs
        candidate_key(alike := changed(config, values_at(winner.config, winner.ranges)))
        config = alike
    key = model_key(config)
    searched = (trial.candidate.config for trial in trainings.ranking.complete if trial.model == key)
    best = None if key == model_key(winner.config) else next(searched, None)
    start = values_at(best, winner.ranges) if best else {}
    model = replace(winner, name=name, role=role, config=config, second_start=start, matched=matched)
    if config.architecture.routed == winner.config.architecture.routed:
        return model
    # Another kind of decoder has ranges of its own, and starts from their best guess.
    space = trainings.run.space
    unmatched = changed(config, {SIZE_KEYS[0]: space.settings.architecture.hidden_size})
    own = {key: space.search.ranges.of(key, unmatched) for key in space.built_in_recipe if key not in (DROPOUT, DECAY)}
    config = changed(config, {key: choice.typical for key, choice in own.items()})
    return replace(model, config=config, ranges={**model.ranges, **{key: own[key].values for key in own}})


def _default_tuning(run: Run, models: Sequence[Model]) -> int:
    """The models share what the search trained and 16 trainings more, so a verdict costs about as its search did."""
    epochs = sum(len(history) for trial in run.trials() for history in trial.histories.values())
    searched = max(math.ceil(epochs / models[0].config.training.all_epochs), 6)
    return min(max((searched + 16) // max(len(models), 3), 2), _MOST_BY_DEFAULT)


def _about(plan: Plan, models: Sequence[Model]) -> Plan:
    """With a digest of the models, which neither their names nor the order of the rivals change."""
    winner, *controls = [
        (model.identity, "reference" if model.role == "rival" else model.role, dict(model.ranges), model.second_start)
        for model in models
    ]
    if plan.command == "compare":
        controls.sort(key=lambda control: (control[1], control[0]))
    identities = [model.identity for model in models]
    return plan.model_copy(update={"models": digest([winner, *controls]), "identities": identities})


def _completed(plan: Plan, models: Sequence[Model], effort: Effort, looks: Looks, default_tuning: int) -> Plan:
    """Unless --tuning is given, reuse the budget of the same question, or else of the last one about this winner."""
    earlier = [look.plan for look in reversed(looks.looks) if look.plan.models]
    same_winner = [other for other in earlier if (other.winner, other.candidates) == (plan.winner, plan.candidates)]
    alike = [other for other in earlier if other.question == plan.question]
    alike += [other for other in same_winner if other.final == plan.final] + same_winner
    tuning = next((other.tuning for other in alike), default_tuning) if effort.tuning is None else effort.tuning
    return plan.model_copy(update={"tuning": tuning if any(model.ranges for model in models) else 0})

"""What `confirm`, `ablate` and `compare` ask: which models meet, on how many seeds, and after how much tuning."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from nas_altcalc.messages import InputError
from nas_altcalc.routing import Config, DataSizes, model_key
from nas_altcalc.routing.config import SIZES
from nas_altcalc.runs import Request, Run, Trial
from nas_altcalc.space.recipes import DECAY, DROPOUT, OPTIMIZER, RATE, BuiltInRanges
from nas_altcalc.verdict.looks import Looks, best_trials, digest, settled_config, space_digest
from nas_altcalc.verdict.models import (
    HIDDEN_SIZE,
    SIZE_KEYS,
    Model,
    changed,
    changed_if_possible,
    made_fair,
    plainly_routed,
    reference_config,
    sized_like,
    values_at,
    variants,
)
from nas_altcalc.verdict.result import RIVALS, Command, Finalist, Plan, Role, Verdict, role_at
from nas_altcalc.verdict.statistics import MAX_SEEDS, MIN_SEEDS
from nas_altcalc.verdict.trainings import Stage, Trainings
from nas_altcalc.verdict.tuning import grid_values

SEEDS, FINALISTS, FINALIST_SEEDS = 5, 3, 3
# Budgets of tuning, in trainings for each model.
COMPARE_TUNING, MAX_DEFAULT_TUNING, MAX_TUNING = 7, 20, 10_000


@dataclass(frozen=True)
class Question:
    """A plan, together with the models that it describes. Only the plan is stored."""

    plan: Plan
    models: Sequence[Model]  # the winner, the reference, then the other controls
    stages: Sequence[Stage] = ()  # the trainings that choose the winner among the finalists
    plain_routing: str | None = None  # the name of the control that is the winner's architecture under plain routing


@dataclass(frozen=True)
class Effort:
    """The options `--seeds` and `--tuning`. None means as last time, or else the default."""

    seeds: int | None = None
    tuning: int | None = None

    def __post_init__(self) -> None:
        if self.seeds is not None and not MIN_SEEDS <= self.seeds <= MAX_SEEDS:
            raise InputError(
                f"--seeds must be from {MIN_SEEDS} to {MAX_SEEDS}, not {self.seeds}: fewer give no honest interval."
            )
        if self.tuning is not None and not 0 <= self.tuning <= MAX_TUNING:
            raise InputError(f"--tuning must be from 0 to {MAX_TUNING:,} trainings, not {self.tuning}.")

    def seeds_after(self, earlier: Sequence[Plan]) -> int:
        """Return the number of seeds. `earlier` are the plans that asked the same, the latest first."""
        last = earlier[0].seeds if earlier else None
        if last and self.seeds and self.seeds < last:
            raise InputError(f"This was tested on {last} seeds, and none may be taken back. Give as many or more.")
        return self.seeds or last or SEEDS

    def tuning_for(self, plan: Plan, looks: Looks, default: int) -> int:
        """Return the budget of tuning. Unless it is given, reuse that of the most similar look at the same winner."""
        if self.tuning is not None:
            return self.tuning
        earlier = [look.plan for look in reversed(looks.looks) if look.plan.models]
        same_question = [other for other in earlier if other.key == plan.key]
        same_winner = [other for other in earlier if (other.winner, other.candidates) == (plan.winner, plan.candidates)]
        same_scale = [other for other in same_winner if other.final == plan.final]
        similar = same_question + same_scale + same_winner
        return (similar[0].tuning or 0) if similar else default


def confirmation(
    trainings: Trainings,
    looks: Looks,
    effort: Effort,
    against: str,
    max_finalists: int | None,
    named: Trial | None,
    final: dict[str, Any],
    rungs: int,
) -> Question:
    """Ask whether the `named` trial, or the best finalist, beats the reference, the baselines and plain routing."""
    run, earlier = trainings.run, looks.plans("confirm")
    reference = reference_config(run.space, against)
    max_finalists = max_finalists or next((plan.most_finalists for plan in earlier if plan.most_finalists), FINALISTS)
    trials = [named] if named else best_trials(trainings.ranking)[:max_finalists]
    by_number = {trial.number: trial for trial in trials}
    # More seeds or another reference test the same winner: it is never chosen again once the test split is known.
    already_chosen = next((plan.finalists for plan in earlier if plan.finalist_numbers == list(by_number)), None)
    finalists, stages = (already_chosen, []) if already_chosen else _retrain_finalists(trainings, trials)
    plan = Plan(
        against=against,
        seeds=effort.seeds_after([plan for plan in earlier if plan.final == final]),
        most_finalists=0 if named else max_finalists,
        finalists=finalists,
        higher_is_better=run.metric.higher_is_better,
        final=final,
        rungs=rungs,
        space=space_digest(run.space),
    )

    best, *others = (by_number[number] for number in plan.ranked_numbers)
    winner = _winner(trainings, best)
    controls = [_control(trainings, winner, against, "reference", reference)]
    if others and controls[0].identity == winner.identity:  # all that is left to learn is how far the rest are behind
        name = trainings.ranking.name(others[0])
        controls.append(_control(trainings, winner, name, "runner_up", settled_config(others[0])))
    for name in run.space.search.baselines:
        controls.append(_control(trainings, winner, name, "baseline", run.space.baseline(name)))
    plain = _control(trainings, winner, f"{winner.name}, plain routing", "plain_routing", plainly_routed(winner.config))
    models = made_fair([winner, *controls, plain], run.data_sizes)
    # The plainly routed model may have turned out to be another control, or the winner itself.
    plain = next(model for model in models if model.identity == plain.identity)
    plan = _with_models(plan, models, effort, looks, _default_tuning(run, models))
    return Question(plan, models, stages, None if plain is winner else plain.name)


def ablation(
    trainings: Trainings, looks: Looks, effort: Effort, trial: Trial, against: str, final: dict[str, Any]
) -> Question:
    """Ask whether `trial` beats itself with one choice at a time put back to the reference's."""
    run = trainings.run
    winner = _winner(trainings, trial)
    found = variants(run.space, winner.config, reference_config(run.space, against))
    if not found:
        raise InputError(
            f"Trial {trial.number} is {against} itself, so it has no choice to put back. "
            "Name another with --trial, or another reference with --against."
        )
    ablated_keys = dict.fromkeys(key for variant in found for key in variant.put_back)
    models = [replace(winner, reported_keys=tuple(ablated_keys))]
    for variant in found:
        matched = variant.put_back.keys().isdisjoint(SIZE_KEYS)
        model = _control(trainings, winner, variant.name, "ablation", variant.config, matched)
        models.append(replace(model, reported_keys=tuple(variant.put_back)))
    models = made_fair(models, run.data_sizes)

    def earlier(command: Command) -> list[Plan]:
        return [plan for plan in looks.plans(command) if plan.winner == trial.number and plan.final == final]

    # The first ablation takes the seeds of the verdict, so that the winner keeps the test score that it had there.
    follows_verdict = not effort.seeds and not earlier("ablate")
    plan = Plan(
        command="ablate",
        against=against,
        seeds=effort.seeds_after(earlier("confirm" if follows_verdict else "ablate")),
        finalists=[_finalist(trainings, trial)],
        higher_is_better=run.metric.higher_is_better,
        final=final,
    )
    return Question(_with_models(plan, models, effort, looks, _default_tuning(run, models)), models)


def compared_models(
    configs: Mapping[str, Config], left_out: Sequence[Set[str]], built_in: BuiltInRanges, data: DataSizes
) -> list[Model]:
    """Return the models of `compare`. `left_out` has, for each config, the keys that its file does not write."""
    settings = [config.training.model_dump(exclude={"seed"}) for config in configs.values()]
    differing = [key for key, value in settings[0].items() if any(other[key] != value for other in settings)]
    reported_keys = tuple(f"training.{key}" for key in differing)

    tuned_keys = [[key for key in built_in.keys if key in keys] for keys in left_out]
    # The first config is tuned in no key that a rival is denied.
    tuned_keys[0] = [key for key in built_in.keys if all(key in keys for keys in left_out)]
    if not any(tuned_keys):  # the recipes are all written out, so they change only if the user gives --tuning
        tuned_keys = [[key for key in built_in.keys if key != DECAY] for _ in configs]

    models: list[Model] = []
    for index, (name, config) in enumerate(configs.items()):
        if DECAY in tuned_keys[index]:
            config = changed(config, {OPTIMIZER: "adamw"})
        matched = index > 0 and HIDDEN_SIZE in left_out[index]
        if matched:
            config = sized_like(config, models[0].config, data)
        choices = {key: built_in.of(key, config) for key in tuned_keys[index]}
        model = Model(
            name=name,
            role=role_at(index),
            config=config,
            ranges={key: choice.values for key, choice in choices.items()},
            second_recipe={key: choice.typical for key, choice in choices.items()},
            centre_on_second=all(key in left_out[index] for key in choices),
            matched=matched,
            reported_keys=reported_keys,
        )
        models.append(model)
    models = made_fair(models, data)
    for first, second in combinations(models, 2):
        if first.identity == second.identity:
            raise InputError(
                f"{first.name} and {second.name} are the same model with the same training settings. Give it once."
            )
    return models


def comparison(run: Run, looks: Looks, effort: Effort, models: Sequence[Model], is_recipe_open: bool) -> Question:
    """Ask whether the first of `compared_models` beats the others. They are tuned if a rival leaves its recipe open."""
    rivals = [model for model in models if model.role in RIVALS]
    models_digest = _models_digest(models, "compare")
    plan = Plan(
        command="compare",
        against=", ".join(model.name for model in rivals),
        seeds=effort.seeds_after([plan for plan in looks.plans("compare") if plan.models == models_digest]),
        higher_is_better=run.metric.higher_is_better,
        candidates=[models[0].identity, *sorted(model.identity for model in rivals)],
    )
    return Question(_with_models(plan, models, effort, looks, COMPARE_TUNING if is_recipe_open else 0), models)


def as_asked(verdict: Verdict, stored: Plan, question: Question) -> Verdict:
    """Return a stored verdict with its models named and ordered as in `question`, which asks about the same models."""
    if not question.models:
        return verdict
    winner, *controls = question.models
    identities = stored.identities[1:] or [model.identity for model in controls]
    old_names = dict(zip(identities, (control.name for control in verdict.comparisons), strict=False))
    new_names = {old_names[model.identity]: model.name for model in controls}
    verdict = verdict.renamed({verdict.winner.name: winner.name} | new_names)
    roles = {model.name: model.role for model in controls}
    order = [*roles, *(f"{name}, equal compute" for name in roles)]
    comparisons = [
        control.model_copy(update={"role": roles.get(control.name, control.role)})
        for control in sorted(verdict.comparisons, key=lambda control: order.index(control.name))
    ]
    plan = question.plan
    return verdict.model_copy(update={"comparisons": comparisons, "against": plan.against, "finalists": plan.finalists})


def _retrain_finalists(trainings: Trainings, trials: list[Trial]) -> tuple[list[Finalist], list[Stage]]:
    """Return the finalists with the scores that they have so far, and the stage that trains them on fresh seeds."""
    seeds = FINALIST_SEEDS if len(trials) > 1 else 0
    finalists = []
    names: dict[Request, str] = {}
    for trial in trials:
        requests = [trainings.fresh(settled_config(trial), "finalist", index) for index in range(seeds)]
        finalists.append(_finalist(trainings, trial, requests))
        names |= dict.fromkeys(requests, trainings.ranking.name(trial))
    if names and trainings.failed(names) == len(names):
        raise InputError(f"No finalist could be trained. {trainings.reasons(names)}")
    return finalists, [Stage("Choosing among the finalists", names)]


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
    """Return a trial as the model under test. It is tuned in the ranges that the search had."""
    run = trainings.run
    choices, settings, built_in = run.recipe, run.space.settings, run.space.search.ranges
    return Model(
        name=trainings.ranking.name(trial),
        role="winner",
        config=settled_config(trial),
        ranges={key: grid_values(choice) for key, choice in choices.items()},
        built_in_rates=built_in if choices.get(RATE) == built_in.of(RATE, settings) else None,
    )


def _control(trainings: Trainings, winner: Model, name: str, role: Role, config: Config, matched: bool = True) -> Model:
    """Return `config` as a control. Tuning tries the winner's recipe first, and then its best one in the search."""
    space = trainings.run.space
    if matched:
        sizes = {size: getattr(winner.config.architecture, size) for size in SIZES if size != "hidden_size"}
        config = config.model_copy(update={"architecture": config.architecture.model_copy(update=sizes)})
        config = sized_like(config, winner.config, trainings.run.data_sizes)
    # The winner's recipe may not fit, for example if it has a rate of dropout for each of more outputs.
    config = changed_if_possible(config, values_at(winner.config, winner.ranges)) or config

    wiring = model_key(config)
    searched = next((trial for trial in trainings.ranking.complete if trial.model == wiring), None)
    second_recipe = {}
    if searched and wiring != model_key(winner.config):
        second_recipe = values_at(searched.candidate.config, winner.ranges)

    ranges = dict(winner.ranges)
    if config.architecture.routed != winner.config.architecture.routed:
        # Another kind of decoder has other built-in ranges, and starts from their best guess.
        unmatched = changed(config, {HIDDEN_SIZE: space.settings.architecture.hidden_size})
        keys = [key for key in space.built_in_recipe if key not in (DROPOUT, DECAY)]
        choices = {key: space.search.ranges.of(key, unmatched) for key in keys}
        config = changed(config, {key: choice.typical for key, choice in choices.items()})
        ranges |= {key: choice.values for key, choice in choices.items()}
    return replace(
        winner, name=name, role=role, config=config, ranges=ranges, second_recipe=second_recipe, matched=matched
    )


def _default_tuning(run: Run, models: Sequence[Model]) -> int:
    """Share out as many trainings as the search took, and 16 more, so that a verdict costs about as much as it did."""
    epochs = sum(len(history) for trial in run.trials() for history in trial.histories.values())
    searched = max(math.ceil(epochs / models[0].config.training.all_epochs), 6)
    for_each = (searched + 16) // max(len(models), 3)
    return min(max(for_each, 2), MAX_DEFAULT_TUNING)


def _models_digest(models: Sequence[Model], command: Command) -> str:
    """Hash the models and how they are tuned, so that neither their names nor the order of rivals matter."""
    winner, *controls = [
        (model.identity, "reference" if model.role == "rival" else model.role, dict(model.ranges), model.second_recipe)
        for model in models
    ]
    if command == "compare":
        controls.sort(key=lambda control: (control[1], control[0]))
    return digest([winner, *controls])


def _with_models(plan: Plan, models: Sequence[Model], effort: Effort, looks: Looks, default_tuning: int) -> Plan:
    """Complete a plan with the digest of its models, and with their budget of tuning."""
    identities = [model.identity for model in models]
    plan = plan.model_copy(update={"models": _models_digest(models, plan.command), "identities": identities})
    can_tune = any(model.ranges for model in models)
    return plan.model_copy(update={"tuning": effort.tuning_for(plan, looks, default_tuning) if can_tune else 0})

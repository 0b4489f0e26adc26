"""From a design's trainings to each model's scores on the test split."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from nas_altcalc.messages import InputError
from nas_altcalc.routing import count_parameters, fingerprint, output_rates
from nas_altcalc.routing.equations import routing_summary
from nas_altcalc.runs import Request, Run
from nas_altcalc.runs.ledger import TestResult
from nas_altcalc.space.choices import Options
from nas_altcalc.space.recipes import at_the_edge, is_recipe
from nas_altcalc.training.prediction import predict_from
from nas_altcalc.training.task import Task, fixed_subset
from nas_altcalc.verdict.design import Compute, Design, TunedModel
from nas_altcalc.verdict.judge import Scored, difference_between
from nas_altcalc.verdict.models import values_at
from nas_altcalc.verdict.result import PRIMARY, Comparison, ModelResult, Sample, Verdict
from nas_altcalc.verdict.statistics import MIN_SEEDS
from nas_altcalc.verdict.trainings import Trainings, test_scores

_SHOWN = 8  # examples


class Shown(NamedTuple):
    """The examples whose outputs are shown."""

    indices: np.ndarray  # in their split
    samples: list[Sample]


def shown_examples(task: Task, split: str) -> Shown:
    indices = fixed_subset(task, split, _SHOWN)
    return Shown(indices, [Sample(image=one.id, references=one.references) for one in task.examples(split, indices)])


def require_enough_seeds(design: Design, trainings: Trainings) -> None:
    """Before a look is spent on a comparison that can show nothing."""
    for row in design.rows:
        failed = trainings.failed(row.requests)
        if row.model.role in ("winner", *PRIMARY) and len(row.requests) - failed < MIN_SEEDS:
            raise InputError(
                f"{failed} of the {len(row.requests)} trainings of {row.model.name} failed, which leaves too few "
                f"for a verdict. {trainings.reasons(row.requests)} The same command tries them again."
            )


def read_test_split(design: Design, trainings: Trainings, compute: Compute, shown: Shown) -> list[list[Scored]]:
    """By rung. Each training's scores go into the ledger, and its weights are then deleted."""
    run, task = trainings.run, compute.task
    for request in (request for row in design.rows for request in row.requests):
        if request.training not in trainings.failures:
            _score(run, task, request, shown.indices)
    known = [run.ledger.tests[r.training].scores for row in design.rows for r in _scored(run, row.requests)]
    # Both kinds of score that there are lie above 0, and an error rate of 1 is what no output at all would get.
    worst = min(0, np.min(known)) if run.metric.higher_is_better else max(1, np.max(known))
    failure = np.full(task.sizes["test"], worst, float)
    return [[_result(run, row, compute, failure) for row in rung] for rung in design.rungs]


def with_statistics(verdict: Verdict, run: Run) -> Verdict:
    """A verdict from before format 3 did not keep its differences, but the ledger has their scores."""

    def recipe(model: ModelResult) -> dict[str, Any]:
        return {key: value for key, value in model.settings.items() if is_recipe(key)} if model.tuning else {}

    def scored(model: ModelResult) -> Scored:
        failures = [n for n, seed in enumerate(model.seeds) if f"{model.candidate}-{seed}" not in run.ledger.tests]
        return Scored(model, test_scores(run, verdict, model), failures=failures)

    def completed(control: Comparison) -> Comparison:
        if control.statistics or not control.config:  # format 1 kept too little
            return control
        difference = difference_between(scored(verdict.winner), scored(control), verdict.metric)
        apart = recipe(verdict.winner) != recipe(control)
        survivors = difference.survivors and replace(difference.survivors, tuned_apart=apart)
        return control.model_copy(update={"statistics": replace(difference, tuned_apart=apart, survivors=survivors)})

    return verdict.model_copy(update={"comparisons": [completed(control) for control in verdict.comparisons]})


def _score(run: Run, task: Task, request: Request, shown: np.ndarray) -> None:
    if request.training not in run.ledger.tests:
        examples = np.arange(task.sizes["test"])
        device = "cpu" if run.space.resources.gpus_per_trial == 0 else None
        weights = run.checkpoints.path(request.training)
        try:
            outputs = predict_from(weights, request.config, task, "test", examples, device)
        except InputError as error:
            run.checkpoints.delete(request.training)
            raise InputError(f"{error} The same command trains it again.") from error
        scores = task.scores("test", examples, outputs).tolist()
        run.ledger.record_test(request.training, TestResult(scores, [outputs[index] for index in shown]))
    run.checkpoints.delete(request.training)


def _scored(run: Run, requests: Iterable[Request]) -> list[Request]:
    return [request for request in requests if request.training in run.ledger.tests]


def _result(run: Run, row: TunedModel, compute: Compute, failure: np.ndarray) -> Scored:
    tests, model, config, scored = run.ledger.tests, row.model, row.config, _scored(run, row.requests)
    scores = np.array([tests[r.training].scores if r in scored else failure for r in row.requests])  # [seeds, examples]
    tuning, recipe = len(row.tuning), values_at(config, model.ranges)
    ended = [request for request in row.tuning if len(run.ledger.epochs(request.training)) >= request.until]
    recipes = [values_at(request.config, model.ranges) for request in ended]
    tried = {key: _distinct(one[key] for one in recipes) for key in model.ranges if recipes}
    varied = {key: Options(model.ranges[key]) for key, values in tried.items() if len(values) > 1}
    seconds = _epoch_seconds(run, scored)
    result = ModelResult(
        name=model.name,
        role=model.role,
        routing=routing_summary(config),
        fingerprint=fingerprint(config),
        candidate=row.requests[0].candidate.key,
        parameters=count_parameters(config, run.data_sizes),
        epochs=config.training.all_epochs,
        steps_per_epoch=config.training.steps_per_epoch,
        output_dropout=list(output_rates(config)),
        settings=values_at(config, model.shown) | recipe,
        tuning=tuning,
        tried=tried,
        at_the_edge=at_the_edge(recipe, varied),
        operations=compute.operations(config),
        seconds=seconds and seconds * config.training.all_epochs,
        score=float(scores.mean()),
        scores=scores.mean(1).tolist(),
        validation=[run.ledger.epochs(request.training)[-1].score for request in scored],
        seeds=[request.seed for request in row.requests],
        failed=len(row.requests) - len(scored),
        captions=tests[scored[0].training].samples if scored else [],
        config=config.model_dump(mode="json", exclude={"name", "data"}),
    )
    failures = [index for index, request in enumerate(row.requests) if request not in scored]
    return Scored(result, scores, row.luck, failures)


def _distinct(values: Iterable[Any]) -> list[Any]:
    """Numbers come in ascending order."""
    distinct = list({repr(value): value for value in values}.values())
    return sorted(distinct) if all(isinstance(value, int | float) for value in distinct) else distinct


def _epoch_seconds(run: Run, requests: Sequence[Request]) -> float | None:
    """The median, which compiling does not move. It is CPU time, which other work does not stretch, unless on a GPU."""
    times: list[float] = []
    for request in requests:
        on_gpu = (details := run.ledger.details.get(request.training)) and details.gpus
        times += (epoch.seconds if on_gpu else epoch.cpu_seconds for epoch in run.ledger.epochs(request.training))
    times = [time for time in times if time > 0]  # the first format recorded none
    return median(times) if times else None

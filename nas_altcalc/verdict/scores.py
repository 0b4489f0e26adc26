"""Reading the test split: from a design's trainings to each model's scores."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import Any

import numpy as np

from nas_altcalc.messages import InputError
from nas_altcalc.routing import count_parameters, fingerprint, output_rates
from nas_altcalc.routing.equations import routing_summary
from nas_altcalc.runs import Request, Run
from nas_altcalc.runs.ledger import TestResult
from nas_altcalc.space.choices import Options
from nas_altcalc.space.recipes import at_the_edge
from nas_altcalc.training.checkpoints import predict_from
from nas_altcalc.training.task import Task, fixed_subset
from nas_altcalc.verdict.design import Design, FlopCounter, TunedModel
from nas_altcalc.verdict.judge import Scored
from nas_altcalc.verdict.models import values_at
from nas_altcalc.verdict.result import PRIMARY, ModelResult, Sample
from nas_altcalc.verdict.statistics import MIN_SEEDS
from nas_altcalc.verdict.trainings import Trainings

_SAMPLES = 8  # examples whose outputs are shown


def sample_indices(task: Task, split: str) -> np.ndarray:
    return fixed_subset(task, split, _SAMPLES)


def samples(task: Task, split: str) -> list[Sample]:
    examples = task.examples(split, sample_indices(task, split))
    return [Sample(image=example.id, references=example.references) for example in examples]


def require_enough_seeds(design: Design, trainings: Trainings) -> None:
    """Refuse to spend a look if so many trainings failed that it could show nothing."""
    for tuned in design.models:
        failed = trainings.failed(tuned.requests)
        if tuned.model.role in ("winner", *PRIMARY) and len(tuned.requests) - failed < MIN_SEEDS:
            raise InputError(
                f"{failed} of the {len(tuned.requests)} trainings of {tuned.model.name} failed, which leaves too few "
                f"for a verdict. {trainings.reasons(tuned.requests)} The same command tries them again."
            )


def read_test_split(design: Design, trainings: Trainings, task: Task, flops: FlopCounter) -> list[list[Scored]]:
    """Return the models' scores on each rung. A training's scores go into the ledger, and its weights are deleted."""
    run = trainings.run
    requests = [request for tuned in design.models for request in tuned.requests]
    for request in requests:
        if request.training in trainings.failures:
            continue
        if request.training not in run.ledger.tests:
            run.ledger.record_test(request.training, _test(run, task, request))
        run.checkpoints.delete(request.training)
    known = [run.ledger.tests[request.training].scores for request in requests if request.training in run.ledger.tests]
    # Both kinds of score that there are lie above 0, and an error rate of 1 is what no output at all would get.
    worst = min(0, np.min(known)) if run.metric.higher_is_better else max(1, np.max(known))
    failure_scores = np.full(task.sizes["test"], worst, float)
    return [[_scored(run, tuned, flops, failure_scores) for tuned in rung] for rung in design.rungs]


def _test(run: Run, task: Task, request: Request) -> TestResult:
    examples = np.arange(task.sizes["test"])
    device = "cpu" if run.space.resources.gpus_per_trial == 0 else None
    try:
        outputs = predict_from(run.checkpoints.path(request.training), request.config, task, "test", examples, device)
    except InputError as error:
        run.checkpoints.delete(request.training)
        raise InputError(f"{error} The same command trains it again.") from error
    scores = task.scores("test", examples, outputs).tolist()
    return TestResult(scores, [outputs[index] for index in sample_indices(task, "test")])


def _scored(run: Run, tuned: TunedModel, flops: FlopCounter, failure_scores: np.ndarray) -> Scored:
    model, config, requests = tuned.model, tuned.config, tuned.requests
    tests = [run.ledger.tests.get(request.training) for request in requests]
    scores = np.array([test.scores if test else failure_scores for test in tests])  # [seeds, examples]
    failures = [index for index, test in enumerate(tests) if test is None]
    succeeded = [request for request in requests if request.training in run.ledger.tests]
    recipe, tried = values_at(config, model.ranges), _tried_values(run, tuned)
    varied = {key: Options(model.ranges[key]) for key, values in tried.items() if len(values) > 1}
    seconds = _epoch_seconds(run, succeeded)
    result = ModelResult(
        name=model.name,
        role=model.role,
        routing=routing_summary(config),
        fingerprint=fingerprint(config),
        candidate=requests[0].candidate.key,
        parameters=count_parameters(config, run.data_sizes),
        epochs=config.training.all_epochs,
        steps_per_epoch=config.training.steps_per_epoch,
        output_dropout=list(output_rates(config)),
        settings=values_at(config, model.reported_keys) | recipe,
        tuning=len(tuned.tuning),
        tried=tried,
        at_the_edge=at_the_edge(recipe, varied),
        operations=flops.operations(config),
        seconds=seconds and seconds * config.training.all_epochs,
        score=float(scores.mean()),
        scores=scores.mean(1).tolist(),
        validation=[run.ledger.epochs(request.training)[-1].score for request in succeeded],
        seeds=[request.seed for request in requests],
        failed=len(failures),
        captions=next((test.samples for test in tests if test), []),
        config=config.model_dump(mode="json", exclude={"name", "data"}),
    )
    return Scored(result, scores, tuned.luck, failures)


def _tried_values(run: Run, tuned: TunedModel) -> dict[str, list[Any]]:
    """Return, for each tuned key, the values with which a training of tuning ran to its end."""
    ended = [request for request in tuned.tuning if len(run.ledger.epochs(request.training)) >= request.until]
    recipes = [values_at(request.config, tuned.model.ranges) for request in ended]
    return {key: _distinct(recipe[key] for recipe in recipes) for key in tuned.model.ranges if recipes}


def _distinct(values: Iterable[Any]) -> list[Any]:
    """Return each value once, in ascending order if all are numbers."""
    distinct = list({repr(value): value for value in values}.values())
    return sorted(distinct) if all(isinstance(value, int | float) for value in distinct) else distinct


def _epoch_seconds(run: Run, requests: Sequence[Request]) -> float | None:
    """Return the median time of an epoch. Off a GPU it is CPU time, which other work does not stretch."""
    times: list[float] = []
    for request in requests:
        details = run.ledger.details.get(request.training)
        for epoch in run.ledger.epochs(request.training):
            times.append(epoch.seconds if details and details.gpus else epoch.cpu_seconds)
    times = [time for time in times if time > 0]  # an epoch that was not timed has NaN
    return median(times) if times else None

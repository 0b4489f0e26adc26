"""Running an examination: tell its cost, train what is missing, record a look, and only then read the test split."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from nas_altcalc.analysis.statistics import MAX_SEEDS, MIN_SEEDS
from nas_altcalc.analysis.verdict import Tested, judge
from nas_altcalc.errors import InputError
from nas_altcalc.executors import choose_executor
from nas_altcalc.files import PathLike, claiming
from nas_altcalc.routing import count_parameters, fingerprint, output_rates
from nas_altcalc.routing.equations import routing_summary
from nas_altcalc.searching.ledger import TestResult
from nas_altcalc.searching.loop import Loop, Request
from nas_altcalc.searching.policies.cost import Cost, cost_of
from nas_altcalc.searching.policies.examination import Entrant, Examination, epoch_seconds
from nas_altcalc.searching.policies.stages import StagedPolicy
from nas_altcalc.searching.run import Run, format_1
from nas_altcalc.searching.run.verdicts import Looks, Plan, Standing, Verdict, shown_examples
from nas_altcalc.space.overlay import value_at
from nas_altcalc.training.prediction import predict_from
from nas_altcalc.training.task import Task

SEEDS = 5
MAX_TUNING = 10_000


def seeds_to_use(asked: int | None, earlier: Iterable[Plan]) -> int:
    """`earlier` are the looks that asked the same question, the latest first."""
    if asked is not None and not MIN_SEEDS <= asked <= MAX_SEEDS:
        raise InputError(
            f"--seeds must be from {MIN_SEEDS} to {MAX_SEEDS}, not {asked}: fewer give no honest interval."
        )
    last = next((plan.seeds for plan in earlier), None)
    if last and asked and asked < last:
        raise InputError(f"This was tested on {last} seeds, and none may be taken back. Give as many or more.")
    return asked or last or SEEDS


def check_tuning(tuning: int | None) -> None:
    if tuning is not None and not 0 <= tuning <= MAX_TUNING:
        raise InputError(f"--tuning must be from 0 to {MAX_TUNING:,} trainings, not {tuning}.")


@dataclass(frozen=True)
class Examiner:
    run: Run
    data: PathLike | None
    address: str | None
    wait: bool
    progress: Callable[[str], None] | None

    @cached_property
    def task(self) -> Task:
        """Opened only when needed: a stored verdict needs no data."""
        task = self.run.task(self.data)
        if task.sizes["test"] < 2:
            raise InputError(
                f"A verdict needs two test {task.metric.examples} or more, and {task.source} has {task.sizes['test']}. "
                "Prepare the data with a test split."
            )
        return task

    def examples(self) -> int:
        return self.task.sizes["train"]

    def cost(self, begin: Callable[[Looks], Examination]) -> Cost:
        """Writes nothing."""
        cost = cost_of(examination := begin(Looks.of(self.run.path)))
        if configs := [entrant.config for rung in examination.rungs for entrant in rung]:
            self.task.check(configs)
        return cost

    def verdict(self, begin: Callable[[Looks], Examination]) -> Verdict:
        run = self.run
        with claiming(run.path / "confirm", "confirmation"):
            run.checkpoints.take_in(format_1.confirm_checkpoints(run.path))
            self._say(self.cost(begin).sentence)
            examination = begin(looks := Looks.of(run.path))
            loop = Loop(StagedPolicy(run, examination.stages(), examination.failures, self._say), run.ledger)
            if loop.has_work():
                choose_executor(run, self.task, self.address, self.wait).run(loop)

            look = examination.look
            if look.plan.command == "confirm" and look.plan.tuning is None:
                self._say("This verdict is from before there was a tuned control. --tuning N adds one, in a new look.")
            verdict = look.verdict or self._take_look(examination)
            look.verdict = verdict.model_copy(update={"finalists": look.plan.finalists})
            if look.plan.command == "confirm":
                looks.current = looks.looks.index(look)
            looks.save(run.path)
            return look.verdict

    def _say(self, text: str) -> None:
        if self.progress:
            self.progress(text)

    def _take_look(self, examination: Examination) -> Verdict:
        look, looks, rungs = examination.look, examination.looks, examination.rungs
        asked_for = ("winner", "reference", "rival", "ablation")
        for entrant in (entrant for rung in rungs for entrant in rung if entrant.role in asked_for):
            failed = sum(request.training in examination.failures for request in entrant.requests)
            if len(entrant.requests) - failed < MIN_SEEDS:
                raise InputError(
                    f"{failed} of the {len(entrant.requests)} trainings of {entrant.name} failed, which leaves too few "
                    f"for a verdict. {examination.reasons(entrant.requests)} "
                    "The same command tries them again; --seeds adds more."
                )
        if look not in looks.looks:  # else it was interrupted, and is still the same look
            looks.looks.append(look)
            looks.save(self.run.path)
        self._say("Reading the test split.")
        shown, samples = shown_examples(self.task, "test")
        for request in (request for rung in rungs for entrant in rung for request in entrant.requests):
            if request.training not in examination.failures:
                self._score_on_test(request, shown)
        tested = [[self._tested(entrant) for entrant in rung] for rung in rungs]
        return judge(look.plan, tested, looks.looks.index(look) + 1, samples, self.run.metric)

    def _score_on_test(self, request: Request, shown: np.ndarray) -> None:
        run, task = self.run, self.task
        if request.training not in run.ledger.tests:
            examples = np.arange(task.sizes["test"])
            try:
                outputs = predict_from(run.checkpoints.path(request.training), request.config, task, "test", examples)
            except InputError as error:
                run.checkpoints.delete(request.training)
                raise InputError(f"{error} The same command trains it again.") from error
            scores = task.scores("test", examples, outputs).tolist()
            run.ledger.record_test(request.training, TestResult(scores, [outputs[place] for place in shown]))
        run.checkpoints.delete(request.training)

    def _tested(self, entrant: Entrant) -> Tested:
        ledger = self.run.ledger
        scored = [request for request in entrant.requests if request.training in ledger.tests]
        results = [ledger.tests[request.training] for request in scored]
        scores = [fmean(result.scores) for result in results]
        standing = Standing(
            name=entrant.name,
            role=entrant.role,
            cider=fmean(scores or [0]),
            scores=scores,
            validation=[ledger.epochs(request.training)[-1].score for request in scored],
            seeds=[request.seed for request in scored],
            failed=len(entrant.requests) - len(scored),
            captions=results[0].samples if results else [],
            **({} if entrant.role == "random" else self._identity(entrant)),
        )
        return Tested(standing, np.array([result.scores for result in results]))

    def _identity(self, entrant: Entrant) -> dict[str, Any]:
        config, seconds = entrant.config, epoch_seconds(self.run, entrant.requests)
        tree = config.model_dump(mode="json")
        return {
            "routing": routing_summary(config),
            "fingerprint": fingerprint(config),
            "candidate": entrant.requests[0].candidate.key,
            "parameters": count_parameters(config, self.run.data_sizes),
            "epochs": config.training.all_epochs,
            "steps_per_epoch": config.training.steps_per_epoch,
            "output_dropout": output_rates(config),
            "settings": {key: value_at(tree, key) for key in entrant.shown},
            "seconds": seconds and seconds * config.training.all_epochs,
        }

"""Answering a question: tell its cost, train what is missing, record a look, and only then read the test split."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from nas_altcalc.errors import InputError
from nas_altcalc.executors import choose_executor
from nas_altcalc.files import PathLike, claiming
from nas_altcalc.runs import Loop, Run, format_1
from nas_altcalc.verdict.compute import Compute
from nas_altcalc.verdict.cost import Cost, cost_of
from nas_altcalc.verdict.design import Design, design
from nas_altcalc.verdict.judge import judge
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.verdict.questions import Question
from nas_altcalc.verdict.result import Verdict
from nas_altcalc.verdict.scores import read_test_split, require_enough_seeds, shown_examples
from nas_altcalc.verdict.stages import StagedPolicy
from nas_altcalc.verdict.trainings import Trainings

Ask = Callable[[Trainings, Looks], Question]


@dataclass(frozen=True)
class Judging:
    run: Run
    data: PathLike | None
    address: str | None
    wait: bool
    progress: Callable[[str], None] | None

    @cached_property
    def compute(self) -> Compute:
        """This opens the data, which a stored verdict does not need."""
        task = self.run.task(self.data)
        if task.sizes["test"] < 2:
            raise InputError(
                f"A verdict needs two test {task.metric.examples} or more, and {task.source} has {task.sizes['test']}. "
                "Prepare the data with a test split."
            )
        return Compute(task)

    def answer(self, ask: Ask, dry_run: bool) -> Verdict | Cost:
        """A dry run writes nothing."""
        run, trainings = self.run, Trainings(self.run)
        if self.data is not None:
            run.task(self.data)  # refuses other data than the run's, on which a stored verdict would not hold
        if dry_run:
            return self._cost(ask, trainings, Looks.of(run.path))
        with claiming(run.path / "confirm", "confirmation"):
            run.checkpoints.take_in(format_1.confirm_checkpoints(run.path))
            looks = Looks.of(run.path)
            self._say(self._cost(ask, trainings, looks).sentence)
            policy = StagedPolicy(trainings, lambda: self._design(ask, trainings, looks).stages(), self._say)
            if (loop := Loop(policy, run.ledger)).has_work():
                choose_executor(run, self.compute.task, self.address, self.wait).run(loop)
            trained = self._design(ask, trainings, looks)
            plan = trained.question.plan
            if plan.models is None:
                self._say("This verdict's models were not matched and tuned alike. --tuning N takes a look that is.")
            verdict = looks.verdict_on(plan) or self._take_look(trained, trainings, looks)
            verdict = verdict.model_copy(update={"finalists": plan.finalists})
            looks = looks.recording(plan, verdict)
            looks.save(run.path)
            if plan.command == "ablate":
                return verdict.model_copy(update={"follows": looks.verdict})
            return looks.verdict if plan.command == "confirm" and looks.verdict else verdict

    def _design(self, ask: Ask, trainings: Trainings, looks: Looks) -> Design:
        question = ask(trainings, looks)
        return Design(question, []) if looks.verdict_on(question.plan) else design(question, trainings, self.compute)

    def _cost(self, ask: Ask, trainings: Trainings, looks: Looks) -> Cost:
        planned = self._design(ask, trainings, looks)
        if planned.rows:
            self.compute.task.check(row.config for row in planned.rows)
        index = looks.index_of(planned.question.plan)
        return cost_of(self.run, planned.stages(), lambda: self.compute.examples, index + 1, index == len(looks.looks))

    def _take_look(self, trained: Design, trainings: Trainings, looks: Looks) -> Verdict:
        question = trained.question
        require_enough_seeds(trained, trainings)
        looks.recording(question.plan, None).save(self.run.path)
        self._say("Reading the test split.")
        shown = shown_examples(self.compute.task, "test")
        rungs = read_test_split(trained, trainings, self.compute, shown)
        look = looks.index_of(question.plan) + 1
        verdict = judge(question.plan, rungs, look, self.run.metric, question.plain_routing)
        return verdict.model_copy(update={"data": self.run.data_name, "samples": shown.samples})

    def _say(self, text: str) -> None:
        if self.progress:
            self.progress(text)

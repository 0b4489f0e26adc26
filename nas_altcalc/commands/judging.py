"""Answering a question: tell its cost, train what is missing, record a look, and only then read the test split."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from nas_altcalc.executors import choose_executor
from nas_altcalc.files import PathLike, claiming
from nas_altcalc.messages import InputError
from nas_altcalc.runs import Loop, Run, format_1
from nas_altcalc.verdict.cost import Cost, cost_of, weakness
from nas_altcalc.verdict.design import Compute, Design, design
from nas_altcalc.verdict.finalists import next_command
from nas_altcalc.verdict.judge import judge
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.verdict.questions import Question, as_asked
from nas_altcalc.verdict.result import Verdict
from nas_altcalc.verdict.scores import read_test_split, require_enough_seeds, shown_examples, with_statistics
from nas_altcalc.verdict.stages import StagedPolicy
from nas_altcalc.verdict.trainings import Stage, Trainings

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
            self._train(ask, trainings, looks)
            trained = self._design(ask, trainings, looks)
            plan = trained.question.plan
            if plan.models is None:
                self._say("This verdict's models were not matched and tuned alike. --tuning N takes a look that is.")
            if verdict := looks.verdict_on(plan):
                stored = looks.looks[looks.index_of(plan)].plan
                if not plan.most_finalists:  # naming the same winner again does not undo how it was chosen
                    chosen = {"finalists": stored.finalists, "most_finalists": stored.most_finalists}
                    plan = plan.model_copy(update=chosen)
                verdict = with_statistics(as_asked(verdict, stored, replace(trained.question, plan=plan)), run)
            else:
                verdict = self._take_look(trained, trainings, looks)
            looks = looks.recording(plan, verdict)
            looks.save(run.path)
        if plan.command == "confirm":
            verdict = looks.verdict or verdict
        follows = looks.verdict if plan.command == "ablate" else None
        return verdict.model_copy(update={"follows": follows, "next_command": next_command(run, looks, verdict)})

    def _train(self, ask: Ask, trainings: Trainings, looks: Looks) -> None:
        cost = self._cost(ask, trainings, looks)
        self._say(cost.sentence)
        may_warn = cost.is_new_look

        def stages() -> Iterator[Stage]:
            """The spread between seeds, by which a look may prove weak, can become known as any stage ends."""
            nonlocal may_warn
            planned = self._design(ask, trainings, looks)
            if may_warn and (warning := weakness(planned, trainings, cost.look)):
                self._say(warning)
                may_warn = False
            return planned.stages()

        loop = Loop(StagedPolicy(trainings, stages, self._say), self.run.ledger)
        if loop.has_work():
            choose_executor(self.run, self.compute.task, self.address, self.wait).run(loop)

    def _design(self, ask: Ask, trainings: Trainings, looks: Looks) -> Design:
        question = ask(trainings, looks)
        return Design(question, []) if looks.verdict_on(question.plan) else design(question, trainings, self.compute)

    def _cost(self, ask: Ask, trainings: Trainings, looks: Looks) -> Cost:
        planned = self._design(ask, trainings, looks)
        if planned.rows:
            self.compute.task.check(row.config for row in planned.rows)
        index = looks.index_of(planned.question.plan)
        is_new = index == len(looks.looks)
        cost = cost_of(self.run, planned.stages(), lambda: self.compute.examples, index + 1, is_new)
        return cost.model_copy(update={"warning": weakness(planned, trainings, index + 1) if is_new else None})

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

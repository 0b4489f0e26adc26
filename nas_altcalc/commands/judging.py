"""What `confirm`, `ablate` and `compare` share: answering a question, on one data set or on several.

The order is fixed: tell the cost, train what is missing, record the look, and only then read the test split.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from pathlib import Path
from typing import Self

import numpy as np

from nas_altcalc.executors import choose_executor
from nas_altcalc.files import PathLike
from nas_altcalc.files.outputs import check_output
from nas_altcalc.files.writing import claiming
from nas_altcalc.messages import InputError
from nas_altcalc.routing.registry import TASK_PREFIX
from nas_altcalc.runs import Loop, Run
from nas_altcalc.runs.folder import RECORD
from nas_altcalc.tasks import open_task
from nas_altcalc.tasks.sequences.task import SequenceTask
from nas_altcalc.training.task import Task
from nas_altcalc.verdict.cost import Cost, cost_of, weak_look_warning
from nas_altcalc.verdict.design import Design, FlopCounter, make_design
from nas_altcalc.verdict.judge import across, judge
from nas_altcalc.verdict.looks import Looks, digest, next_command
from nas_altcalc.verdict.questions import Question, as_asked
from nas_altcalc.verdict.result import Plan, Verdict
from nas_altcalc.verdict.scores import read_test_split, require_enough_seeds, samples
from nas_altcalc.verdict.trainings import Stage, StagedPolicy, Trainings
from nas_altcalc.verdict.upgrade import with_statistics

# A question is made anew whenever a stage has ended, since the finalists' scores decide who the winner is.
Ask = Callable[[Trainings, Looks], Question]
Say = Callable[[str], None]

_MAX_OVERLAP = 0.05  # the share of a data set's test examples that another may hold, and still count separately


def answer(
    run: Run, ask: Ask, dry_run: bool, data: PathLike | None, address: str | None, wait: bool, progress: Say | None
) -> Verdict | Cost:
    """Return the verdict on a question. With `dry_run`, return its cost and write nothing."""
    if data is not None:
        run.task(data)  # refuses other data than the run's, on which a stored verdict would not hold
    if dry_run:
        return _Judging(run, ask, data, progress).cost()
    with claiming(run.path / "confirm", "confirmation"):
        judging = _Judging(run, ask, data, progress)
        judging.train(address, wait)
        verdict = judging.verdict()
    looks = judging.looks
    if verdict.command == "confirm":
        verdict = looks.verdict or verdict
    follows = looks.verdict if verdict.command == "ablate" else None
    return verdict.model_copy(update={"follows": follows, "next_command": next_command(run, looks, verdict)})


class _Judging:
    """The steps of answering one question in one run."""

    def __init__(self, run: Run, ask: Ask, data: PathLike | None, progress: Say | None) -> None:
        self.run, self.ask, self.data = run, ask, data
        self.say: Say = progress or (lambda text: None)
        self.trainings, self.looks = Trainings(run), Looks.of(run.path)

    @cached_property
    def task(self) -> Task:
        """The data, which is opened late because a stored verdict does not need it."""
        task = self.run.task(self.data)
        if task.sizes["test"] < 2:
            raise InputError(
                f"A verdict needs two test {task.metric.examples} or more, and {task.source} has {task.sizes['test']}. "
                "Prepare the data with a test split."
            )
        return task

    @cached_property
    def flops(self) -> FlopCounter:
        return FlopCounter(self.task)

    def design(self) -> Design:
        """Return the design as far as it is known by now. It has no models if the verdict is already stored."""
        question = self.ask(self.trainings, self.looks)
        look = self.looks.find(question.plan)
        return Design(question, []) if look and look.verdict else make_design(question, self.trainings, self.flops)

    def cost(self) -> Cost:
        design = self.design()
        if design.models:
            self.task.check(tuned.config for tuned in design.models)
        number = self.looks.number_of(design.question.plan)
        is_new = number > len(self.looks.looks)
        cost = cost_of(self.run, design.stages(), lambda: self.task.sizes["train"], number, is_new)
        cost.warning = weak_look_warning(design, self.trainings, number) if is_new else None
        return cost

    def train(self, address: str | None, wait: bool) -> None:
        cost = self.cost()
        self.say(cost.sentence)
        may_warn = cost.is_new_look

        def stages() -> Iterator[Stage]:
            nonlocal may_warn
            design = self.design()
            # Any stage may be the one that shows the spread between seeds, and with it that the look is weak.
            warning = weak_look_warning(design, self.trainings, cost.look) if may_warn else None
            if warning:
                self.say(warning)
                may_warn = False
            return design.stages()

        loop = Loop(StagedPolicy(self.trainings, stages, self.say), self.run.ledger)
        if loop.has_work():
            choose_executor(self.run, self.task, address, wait).run(loop)

    def verdict(self) -> Verdict:
        """Return the stored verdict, or else take the look. Either way it becomes the latest."""
        design = self.design()
        plan = design.question.plan
        look = self.looks.find(plan)
        if plan.models is None:
            self.say("This verdict's models were not matched and tuned alike. --tuning N takes a look that is.")
        if look and look.verdict:
            if not plan.most_finalists:  # naming the same winner again does not undo how it was chosen
                choice = {"finalists": look.plan.finalists, "most_finalists": look.plan.most_finalists}
                plan = plan.model_copy(update=choice)
            verdict = with_statistics(as_asked(look.verdict, look.plan, replace(design.question, plan=plan)), self.run)
        else:
            verdict = self._take_look(design)
        self.looks.record(plan, verdict)
        self.looks.save(self.run.path)
        return verdict

    def _take_look(self, design: Design) -> Verdict:
        plan = design.question.plan
        require_enough_seeds(design, self.trainings)
        self.looks.record(plan, None)
        self.looks.save(self.run.path)
        self.say("Reading the test split.")
        rungs = read_test_split(design, self.trainings, self.task, self.flops)
        verdict = judge(plan, rungs, self.looks.number_of(plan), self.run.metric, design.question.plain_routing)
        return verdict.model_copy(update={"data": self.run.data_name, "samples": samples(self.task, "test")})


@dataclass(frozen=True)
class DataSets:
    """Several data sets that are asked one question, each in a run of its own."""

    sources: dict[str, PathLike]  # by the name of each one's folder
    searched: Run | None  # the run whose data comes first, and is not among `sources`
    digests: list[str]
    groups: list[list[int]]  # indices into `digests`; data sets that share examples are in one group

    @classmethod
    def of(cls, data: Sequence[PathLike], searched: Run | None = None, moved_to: PathLike | None = None) -> Self:
        """Open each data set, so that a mistake in the last is found before the first is trained."""
        tasks = [searched.task(moved_to)] if searched else []
        tasks += map(open_task, data)
        for first, second in combinations(tasks, 2):
            if first.digest == second.digest:
                raise InputError(f"{second.source} holds the same data as {first.source}, which would count twice.")
        names = [Path(source).stem.removeprefix(TASK_PREFIX) for source in data]
        repeated = [name for name, count in Counter(names).items() if count > 1]
        if repeated:
            raise InputError(
                f"Two data sets are called `{repeated[0]}`. Rename one, so that the verdict can tell them apart."
            )
        return cls(
            dict(zip(names, data, strict=True)), searched, [task.digest for task in tasks], _overlapping_groups(tasks)
        )

    def answer(
        self,
        compare_on: Callable[..., Verdict | Cost],
        folder: Path,
        dry_run: bool,
        force: bool,
        progress: Say | None,
        first: Verdict | Cost | None = None,
    ) -> Verdict | Cost:
        """Return one verdict over all the data sets, or with `dry_run` their total cost.

        `compare_on` takes a run's folder, `data` and `dry_run`. `first` is the answer on the data that was searched.
        """
        if (folder / RECORD).exists():
            raise InputError(f"{folder} is a run on one data set. For several, choose another folder with --out.")
        # A dry run also refuses what cannot be trained.
        costs = [compare_on(folder / name, data=source, dry_run=True) for name, source in self.sources.items()]
        total = Cost.of_all([cost for cost in (first, *costs) if isinstance(cost, Cost)])
        if dry_run:
            return total
        say, answers = progress or (lambda text: None), [first]
        if len(self.sources) > 1:
            say(f"On all {len(self.sources)} data sets. {total.sentence}")
        for name, source in self.sources.items():
            say(f"On {name}:")
            answers.append(compare_on(folder / name, data=source, dry_run=False))
        verdicts = [verdict for verdict in answers if isinstance(verdict, Verdict)]
        verdict = self._take_look(verdicts, self.searched.path if self.searched else folder)
        if not self.searched:
            verdict.next_command = None
        return with_files(verdict, "data-sets", folder / "paper", [str(folder.resolve())], force)

    def _take_look(self, verdicts: Sequence[Verdict], home: Path) -> Verdict:
        first = verdicts[0]
        evidence = sorted(zip(self.digests, (verdict.look for verdict in verdicts), strict=True))
        plan = Plan(command=first.command, against=first.against, seeds=first.winner.trainings, models=digest(evidence))
        with claiming(home / "confirm", "confirmation"):
            looks = Looks.of(home)
            verdict = across(verdicts, looks.number_over_data_sets(plan), self.groups)
            looks.record_over_data_sets(plan, verdict)
            looks.save(home)
        return verdict


def _overlapping_groups(tasks: Sequence[Task]) -> list[list[int]]:
    """Group the data sets that share examples. Another split, order, encoder or tokeniser is no new evidence."""
    tested = [_example_texts(task, "test") for task in tasks]
    groups = [{index} for index in range(len(tasks))]
    for index, task in enumerate(tasks):
        held = {text for split in task.sizes for example in _example_texts(task, split) for text in example}
        related = {index}
        for other, examples in enumerate(tested):
            if sum(not held.isdisjoint(example) for example in examples) > _MAX_OVERLAP * len(examples):
                related.add(other)
        joined = set().union(*(group for group in groups if group & related))
        groups = [group for group in groups if not group & related] + [joined]
    return sorted(map(sorted, groups))


def _example_texts(task: Task, split: str) -> list[list[str]]:
    """Return each example's references without case, spaces or punctuation, after its input if that is a text."""
    contents = []
    for example in task.examples(split, np.arange(task.sizes[split])):
        source = example.id if isinstance(task, SequenceTask) and isinstance(example.id, str) else ""
        contents.append([re.sub(r"[\s.,;:!?]+", "", f"{source}{text}".casefold()) for text in example.references])
    return contents


def with_files(verdict: Verdict, name: str, folder: Path, sources: Sequence[str], force: bool) -> Verdict:
    """Write a verdict's page and its files for a paper into `folder`, and return it with their paths."""
    from nas_altcalc.views.paper.files import write_verdict  # this imports Matplotlib

    check = partial(check_output, command="compare", sources=sources, force=force)
    files = write_verdict(verdict, name, folder, check)
    return verdict.model_copy(update={"files": [str(file) for file in files]})

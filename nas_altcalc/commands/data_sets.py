"""Asking one question of several data sets, each in a run of its own."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Self

import numpy as np

from nas_altcalc.files import PathLike, claiming
from nas_altcalc.files.outputs import check_output
from nas_altcalc.messages import InputError
from nas_altcalc.routing.registry import TASK_PREFIX
from nas_altcalc.runs import Run
from nas_altcalc.runs.folder import RECORD
from nas_altcalc.tasks import open_task
from nas_altcalc.tasks.sequences.task import SequenceTask
from nas_altcalc.training.task import Task
from nas_altcalc.verdict.cost import Cost
from nas_altcalc.verdict.finalists import digest
from nas_altcalc.verdict.judge import across
from nas_altcalc.verdict.looks import Looks, Plan
from nas_altcalc.verdict.result import Verdict

_RELATED = 0.05  # the share of one data set's test examples that another may hold, and still be evidence of its own


@dataclass(frozen=True)
class DataSets:
    sources: dict[str, PathLike]  # by the name of each one's folder
    searched: Run | None  # whose data comes first, and is not among `sources`
    digests: list[str]
    groups: list[list[int]]  # of indices into `digests`: those that share examples are together

    @classmethod
    def of(cls, data: Sequence[PathLike], searched: Run | None = None, moved_to: PathLike | None = None) -> Self:
        """Opens each, so that a mistake in the last is found before the first is trained."""
        tasks = [*([searched.task(moved_to)] if searched else []), *map(open_task, data)]
        for first, second in combinations(tasks, 2):
            if first.digest == second.digest:
                raise InputError(f"{second.source} holds the same data as {first.source}, which would count twice.")
        names = [Path(source).stem.removeprefix(TASK_PREFIX) for source in data]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(
                f"Two data sets are called `{repeated[0]}`. Rename one, so that the verdict can tell them apart."
            )
        return cls(dict(zip(names, data, strict=True)), searched, [task.digest for task in tasks], _groups(tasks))

    def ask(
        self,
        ask_one: Callable[..., Verdict | Cost],
        folder: Path,
        dry_run: bool,
        force: bool,
        progress: Callable[[str], None] | None,
        first: Verdict | Cost | None = None,
    ) -> Verdict | Cost:
        """`ask_one` takes a run's folder, `data` and `dry_run`. `first` is the answer on the data that was searched."""
        if (folder / RECORD).exists():
            raise InputError(f"{folder} is a run on one data set. For several, choose another folder with --out.")
        # A dry run also refuses what cannot be trained.
        costs = [ask_one(folder / name, data=source, dry_run=True) for name, source in self.sources.items()]
        total = Cost.of_all([cost for cost in (first, *costs) if isinstance(cost, Cost)])
        if dry_run:
            return total
        say, answers = progress or (lambda text: None), [first]
        if len(self.sources) > 1:
            say(f"On all {len(self.sources)} data sets. {total.sentence}")
        for name, source in self.sources.items():
            say(f"On {name}:")
            answers.append(ask_one(folder / name, data=source, dry_run=False))
        verdicts = [answer for answer in answers if isinstance(answer, Verdict)]
        verdict = self._take_look(verdicts, self.searched.path if self.searched else folder)
        verdict.next_command = verdict.next_command if self.searched else None
        return written(verdict, "data-sets", folder / "paper", [str(folder.resolve())], force)

    def _take_look(self, verdicts: Sequence[Verdict], home: Path) -> Verdict:
        first = verdicts[0]
        evidence = sorted(zip(self.digests, (verdict.look for verdict in verdicts), strict=True))
        plan = Plan(command=first.command, against=first.against, seeds=first.winner.trainings, models=digest(evidence))
        with claiming(home / "confirm", "confirmation"):
            looks = Looks.of(home)
            verdict = across(verdicts, looks.number_over_data_sets(plan), self.groups)
            looks.recording_over_data_sets(plan, verdict).save(home)
        return verdict


def _groups(tasks: Sequence[Task]) -> list[list[int]]:
    """Another split, order, encoder or tokeniser makes no new evidence of the same examples."""
    tested = [_contents(task, "test") for task in tasks]
    groups = [{index} for index in range(len(tasks))]
    for index, task in enumerate(tasks):
        held = {text for split in task.sizes for example in _contents(task, split) for text in example}
        related = {index} | {
            other
            for other, examples in enumerate(tested)
            if sum(not held.isdisjoint(example) for example in examples) > _RELATED * len(examples)
        }
        joined = set().union(*(group for group in groups if group & related))
        groups = [group for group in groups if not group & related] + [joined]
    return sorted(map(sorted, groups))


def _contents(task: Task, split: str) -> list[list[str]]:
    """For each example, its references without case, spaces or punctuation, and with its input if that is a text."""
    contents = []
    for example in task.examples(split, np.arange(task.sizes[split])):
        source = example.id if isinstance(task, SequenceTask) and isinstance(example.id, str) else ""
        contents.append([re.sub(r"[\s.,;:!?]+", "", f"{source}{text}".casefold()) for text in example.references])
    return contents


def written(verdict: Verdict, name: str, folder: Path, sources: Sequence[str], force: bool) -> Verdict:
    """With its page, its table and its figure in `folder`."""
    from nas_altcalc.views.paper.files import write_verdict  # this imports Matplotlib

    check = partial(check_output, command="compare", sources=sources, force=force)
    files = write_verdict(verdict, name, folder, check)
    return verdict.model_copy(update={"files": [str(file) for file in files]})

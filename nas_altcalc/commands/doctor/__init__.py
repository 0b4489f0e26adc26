"""`doctor`: trying a machine or a cluster before a search is trusted to it."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from nas_altcalc.commands.doctor.finding import Finding
from nas_altcalc.commands.doctor.node import examine, versions
from nas_altcalc.display.notebook import Block, Displayed, Heading
from nas_altcalc.display.tables import TEXT, PrintedTable, dataframe
from nas_altcalc.errors import InputError
from nas_altcalc.executors.ray import started_ray
from nas_altcalc.executors.ray.access import Access
from nas_altcalc.executors.ray.joining import cluster_address
from nas_altcalc.files import PathLike, claiming
from nas_altcalc.notes import note
from nas_altcalc.runs.checkpoint_store import CheckpointStore
from nas_altcalc.space.settings import Resources
from nas_altcalc.tasks import open_task

if TYPE_CHECKING:
    from pandas import DataFrame

ANSWER_SECONDS = 900  # Numba compiles its kernels the first time


@dataclass(frozen=True)
class Diagnosis(Displayed):
    nodes: dict[str, list[Finding]]  # of those that could run a trial, by name

    @property
    def ready(self) -> bool:
        """Whether a search would run."""
        return all(finding.status != "fail" for findings in self.nodes.values() for finding in findings)

    @property
    def sentence(self) -> str:
        return "A search would run." if self.ready else "Fix what is marked `fail` before a search."

    def to_dataframe(self) -> "DataFrame":
        return dataframe([{"node": name} | finding._asdict() for name, own in self.nodes.items() for finding in own])

    def blocks(self) -> Iterable[Block | None]:
        columns = {"status": TEXT, "topic": TEXT, "finding": TEXT}
        blocks: list[Block] = [self.sentence]
        for name, findings in self.nodes.items():
            blocks += [Heading(f"Node {name}"), PrintedTable.of(columns, findings)]
        return blocks


def doctor(*, address: str | None = None, folder: PathLike = ".", data: PathLike = "demo") -> Diagnosis:
    """Try each node of the Ray cluster at `address`, or else this machine under a private Ray.

    `folder` is where runs will be kept, and `data` is a file that every node should be able to read.
    """
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder. Give --folder an existing one, in which runs will be kept.")
    cluster, task = cluster_address(address), open_task(data)
    with tempfile.TemporaryDirectory(prefix=".doctor-", dir=folder, ignore_cleanup_errors=True) as name:
        scratch = Path(name).resolve()
        with claiming(scratch, "doctor"), started_ray(cluster) as logs:
            from nas_altcalc.executors.ray.nodes import Nodes, ask_each  # imports Ray, which must see the guards first

            nodes = Nodes(Resources(gpus_per_trial=0), logs)
            if not (usable := nodes.usable()):
                raise InputError(f"{nodes.shortage()} Try again once a worker node has joined.")
            nodes.roll_call().wait(cache(note))
            access = Access.to(task, CheckpointStore(scratch / "checkpoints", task.digest))
            question = partial(examine, access, versions(), joined=cluster is not None)
            answers, problems = ask_each(usable, question, ANSWER_SECONDS)
    lost = "The node, or its worker, died while it was tried."
    return Diagnosis(
        {name: answers.get(name) or [Finding("fail", "node", problems.get(name, lost))] for name in usable}
    )

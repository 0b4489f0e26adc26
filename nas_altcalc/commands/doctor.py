"""`doctor`: examining each node, and then running a tiny real search and its verdict on them."""

import platform
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import psutil
import torch
from filelock import Timeout

from nas_altcalc.commands.confirm import confirm
from nas_altcalc.commands.search import search
from nas_altcalc.display import TEXT, Block, Displayed, Heading, PrintedTable, dataframe
from nas_altcalc.executors.hardware import cuda_problem, local_gpus, usable_cpus
from nas_altcalc.executors.job import check_device, failure_from
from nas_altcalc.executors.ray import started_ray
from nas_altcalc.executors.ray.access import Access
from nas_altcalc.executors.ray.embedded import restore_home
from nas_altcalc.executors.ray.joining import cluster_address
from nas_altcalc.files import PathLike
from nas_altcalc.files.writing import LEASE_SECONDS, claiming, file_lock, has_flock
from nas_altcalc.messages import InputError, collecting_notes, note
from nas_altcalc.runs import Run, open_run
from nas_altcalc.runs.folder import CheckpointStore
from nas_altcalc.space import load_config
from nas_altcalc.space.settings import Resources
from nas_altcalc.tasks import open_task
from nas_altcalc.training.trainer import Trainer

if TYPE_CHECKING:
    from pandas import DataFrame

ANSWER_SECONDS = 300
_PACKAGES = ("nas-altcalc", "torch", "numpy", "numba", "ray")
# Twins with a joint LSTM use every part of the core, and 300 steps are enough for a CPU to compile its kernels.
# A low rate keeps a training near its repetition, although they round differently.
SPACE: dict[str, Any] = {
    "data": "demo",
    "architecture": {"channels": 2, "joint_lstm": True, "hidden_size": 16, "embedding_size": 8, "attention_size": 8},
    "routing": {"attention": ["per_channel", "merged"], "language": ["merged", "from_attention"]},
    "training": {
        "epochs": 2,
        "steps_per_epoch": 150,
        "batch_size": 2,
        "max_words": 4,
        "validation_images": 16,
        "learning_rate": 1e-3,
    },
    "search": {"trials": 7, "tune": ["dropout"]},
}
_TOLERANCE = 0.01  # of a loss


class Finding(NamedTuple):
    status: Literal["ok", "warn", "fail"]  # only `fail` would stop a search, or make its results wrong
    topic: str
    text: str


@dataclass(frozen=True)
class Diagnosis(Displayed):
    nodes: dict[str, list[Finding]]  # of those that could run a trial, by name
    search: list[Finding]  # of the tiny search, which does not run if a node fails

    @property
    def ready(self) -> bool:
        """Whether a search would run."""
        return not _any_fails(self.sections.values())

    @property
    def sentence(self) -> str:
        return "A search would run." if self.ready else "Fix what is marked `fail` before a search."

    @property
    def sections(self) -> dict[str, list[Finding]]:
        """The findings under each heading."""
        nodes = {f"Node {name}": findings for name, findings in self.nodes.items()}
        return nodes | ({"A tiny search": self.search} if self.search else {})

    def to_dataframe(self) -> "DataFrame":
        by_node = [*self.nodes.items(), (None, self.search)]
        return dataframe([{"node": name} | finding._asdict() for name, findings in by_node for finding in findings])

    def blocks(self) -> Iterable[Block | None]:
        columns = {"status": TEXT, "topic": TEXT, "finding": TEXT}
        blocks: list[Block] = [self.sentence]
        for heading, findings in self.sections.items():
            blocks += [Heading(heading), PrintedTable.of(columns, findings)]
        return blocks


def doctor(*, address: str | None = None, folder: PathLike = ".", data: PathLike = "demo") -> Diagnosis:
    """Try each node of the Ray cluster at `address`, or else this machine under a private Ray.

    `folder` is where runs will be kept, and `data` is a file that every node should be able to read.
    """
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder. Give --folder an existing one, in which runs will be kept.")
    with tempfile.TemporaryDirectory(prefix=".doctor-", dir=folder, ignore_cleanup_errors=True) as name:
        scratch = Path(name).resolve()
        nodes, has_gpus = _examine_nodes(cluster_address(address), scratch, data)
        if _any_fails(nodes.values()):
            return Diagnosis(nodes, [])
        # A CPU trains stacks only if it is told to.
        overrides = {} if has_gpus else {"resources.stack": 4}
        return Diagnosis(nodes, try_a_search(scratch / "run", address, overrides))


def _any_fails(sections: Iterable[list[Finding]]) -> bool:
    return any(finding.status == "fail" for findings in sections for finding in findings)


def try_a_search(folder: Path, address: str | None, overrides: dict[str, Any]) -> list[Finding]:
    """Run the tiny search and its verdict. A note, such as that it goes on without graphs, becomes a warning."""
    findings: list[Finding] = []
    with collecting_notes() as notes:
        try:
            findings.extend(_search_and_confirm(folder, address, overrides))
        except Exception as error:
            findings.append(Finding("fail", "verdict" if findings else "search", failure_from(error).reason))
    return findings + [Finding("warn", "note", text) for text in notes]


def _search_and_confirm(folder: Path, address: str | None, overrides: dict[str, Any]) -> Iterator[Finding]:
    began = time.monotonic()
    run = open_run(search(SPACE, folder, address=address, overrides=overrides))
    trials = run.trials()
    failures = [trial.failure for trial in trials if trial.failure]
    if failures:
        yield Finding("fail", "search", f"{len(failures)} of {len(trials)} trials failed. {failures[0]}")
        return
    yield Finding("ok", "search", f"{len(trials)} trials ran in {time.monotonic() - began:.0f} s.")
    yield _losses(run)
    began = time.monotonic()
    confirm(folder, address=address, finalists=1, tuning=2, seeds=3)
    yield Finding("ok", "verdict", f"`confirm` gave one in {time.monotonic() - began:.0f} s.")


def _losses(run: Run) -> Finding:
    """Train the first epoch of the first and last trials again, by the plain step on this CPU."""
    first, *_, last = (trial for trial in run.trials() if trial.epochs)
    differences = []
    for trial in (first, last):
        config = load_config(trial.candidate.config, {"training.backend": "plain"})
        truth = Trainer(config, open_task("demo"), torch.device("cpu")).run_epoch()
        found = trial.epochs[0][0]
        differences += [abs(found.train_loss / truth.train_loss - 1), abs(found.val_loss / truth.val_loss - 1)]
    text = f"They differ from those of the plain step on a CPU by {max(differences):.0e} of their size."
    if max(differences) <= _TOLERANCE:
        return Finding("ok", "losses", text)
    advice = "Set `training.backend: plain`, `training.cuda_graphs: false` and `resources.stack: 1`."
    return Finding("fail", "losses", f"{text} {advice}")


def _examine_nodes(cluster: str | None, scratch: Path, data: PathLike) -> tuple[dict[str, list[Finding]], bool]:
    """Return the findings of each node, and whether any node has a GPU."""
    task = open_task(data)
    with claiming(scratch, "doctor"), started_ray(cluster) as logs:
        # This imports Ray, which must see the guards first.
        from nas_altcalc.executors.ray.nodes import Nodes, RollCall, ask_each

        nodes = Nodes(Resources(gpus_per_trial=0), logs)
        usable = nodes.usable()
        if not usable:
            raise InputError(f"{nodes.shortage()} Try again once a worker node has joined.")
        RollCall(nodes).wait(cache(note))
        access = Access.to(task, CheckpointStore(scratch / "checkpoints", task.digest))
        question = partial(examine, access, versions(), joined=cluster is not None)
        answers, problems = ask_each(usable, question, ANSWER_SECONDS)
    lost = "The node, or its worker, died while it was tried."
    findings = {name: answers.get(name) or [Finding("fail", "node", problems.get(name, lost))] for name in usable}
    return findings, any(node["Resources"].get("GPU") for node in usable.values())


def versions() -> dict[str, str]:
    return {"Python": platform.python_version()} | {name: version(name) for name in _PACKAGES}


def examine(access: Access, drivers_versions: dict[str, str], *, joined: bool) -> list[Finding]:
    """Examine the node that this runs on."""
    restore_home()
    torch.set_num_threads(1)  # as a trial has by default
    gpus = [_gpu(torch.device("cuda", index)) for index in range(local_gpus())]
    findings = [_versions(drivers_versions), _cpu(), *gpus]
    problem = cuda_problem()
    if problem:  # a cluster hands such GPUs to trials, and a private Ray does not
        findings.append(Finding("fail" if joined else "warn", "GPU", problem))
    elif not gpus:
        findings.append(Finding("ok", "GPU", "None that torch can see, so trials train on the CPU."))
    elif all(finding.status != "ok" for finding in gpus):
        findings.append(Finding("fail", "GPU", "None is fit to train on. `resources.gpus_per_trial: 0` does without."))
    return [*findings, _data(access), *_folder(access)]


def _versions(drivers: dict[str, str]) -> Finding:
    installed = versions()
    listed = ", ".join(f"{name} {number}" for name, number in installed.items())
    differing = [f"{name} {number}" for name, number in drivers.items() if installed[name] != number]
    if differing:
        return Finding("warn", "versions", f"{listed}. The driver has {', '.join(differing)}.")
    return Finding("ok", "versions", f"{listed}.")


def _cpu() -> Finding:
    memory = psutil.virtual_memory().total / 2**30
    kind = torch.backends.cpu.get_cpu_capability()
    return Finding("ok", "CPU", f"{usable_cpus()} usable, with {kind}, and {memory:.0f} GiB of memory.")


def _gpu(device: torch.device) -> Finding:
    topic = f"GPU {device.index}"
    fault = check_device(open_task("demo"), device)
    if fault:
        return Finding("warn", topic, f"{fault.reason} A search sets it aside.")
    free, total = torch.cuda.mem_get_info(device)
    text = f"{torch.cuda.get_device_name(device)}, with {free / 2**30:.0f} of {total / 2**30:.0f} GiB free."
    return Finding("ok", topic, text) if free > total / 2 else Finding("warn", topic, f"{text} Others are using it.")


def _data(access: Access) -> Finding:
    try:
        access.open_data()
    except InputError as error:
        return Finding("fail", "data", str(error))
    return Finding("ok", "data", f"`{access.data}` is the same as the driver's.")


def _folder(access: Access) -> Iterator[Finding]:
    scratch = access.marker.parent
    if not access.can_write():
        consequence = "Its trials would keep no checkpoints, and `confirm` would stop."
        yield Finding("warn", "folder", f"It cannot write to the driver's {scratch.parent}. {consequence}")
        return
    yield Finding("ok", "folder", f"It writes to the driver's {scratch.parent}.")
    try:
        with file_lock(scratch / ".lock").acquire(timeout=0):
            yield Finding("warn", "locks", "The driver's lock does not hold here. Keep to one search on a folder.")
    except Timeout:
        leased = f" Without flock, a killed search holds its folder for {LEASE_SECONDS} s."
        yield Finding("ok", "locks", "The driver's lock holds here." + ("" if has_flock(scratch) else leased))

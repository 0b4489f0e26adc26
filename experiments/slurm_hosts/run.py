"""Submits cluster/search.sbatch to a real Slurm on two hosts, and breaks the job in four ways.

    sudo python -m experiments.slurm_hosts.run /tmp/hosts > experiments/slurm_hosts/results.json

It needs Debian's slurmctld, slurmd, slurm-client and munge, none of them running. The folder must be new, with a short
path. Everything runs in namespaces that have no route out and that end with this program.
"""

import argparse
import json
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from experiments.slurm_hosts.hosts import HOSTS, Cluster, shell
from nas_altcalc.runs import open_run

ROOT = Path(__file__).parents[2]
PATIENCE = 900  # seconds
SPACE = {
    "data": "demo",
    "architecture": {"hidden_size": 8, "embedding_size": 8, "attention_size": 4},
    "training": {
        "epochs": 40,
        "steps_per_epoch": 2,
        "batch_size": 4,
        "validation_images": 4,
        "max_words": 6,
        "dropout": {"low": 0, "high": 0.5},
    },
    "search": {"trials": 12, "sampler": "random", "pruner": "none"},
}


def wait_for(condition: Callable[[], Any]) -> int:
    """Gives the seconds that it took."""
    began = time.monotonic()
    while not condition():
        assert time.monotonic() - began < PATIENCE, "It never happened."
        time.sleep(1)
    return round(time.monotonic() - began)


class Job:
    def __init__(self, work: Path, arguments: str, variables: str = "") -> None:
        self._log = work / f"job-{time.monotonic_ns()}.log"
        options = f"--parsable --cpus-per-task=1 --chdir={work} --output={self._log}"
        self.id = shell(f"{variables} sbatch {options} {ROOT}/cluster/search.sbatch {arguments}")

    def __getitem__(self, field: str) -> str:
        return re.search(rf"\b{field}=(\S*)", shell(f"scontrol show job {self.id}"))[1]

    @property
    def output(self) -> str:
        return self._log.read_text()

    def end(self) -> dict[str, str]:
        wait_for(lambda: self["JobState"] in ("COMPLETED", "FAILED"))
        return {"state": self["JobState"], "exit_code": self["ExitCode"]}


class Witness:
    """What witness/sitecustomize.py has logged."""

    def __init__(self, work: Path) -> None:
        self._log = work / "saved.jsonl"
        self._log.touch()

    def saved(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self._log.read_text().splitlines()]

    def both_hosts_train(self) -> int:
        before = len(self.saved())
        return wait_for(lambda: {record["host"] for record in self.saved()[before:]} == set(HOSTS))

    def training_on(self, host: str) -> str:
        return next(record["training"] for record in reversed(self.saved()) if record["host"] == host)

    def moves(self, training: str) -> int:
        before = len(self.saved())
        return wait_for(lambda: any((e["training"], e["host"]) == (training, "host1") for e in self.saved()[before:]))


def break_a_search(work: Path, cluster: Cluster) -> dict[str, Any]:
    witness, seconds = Witness(work), {}
    (work / "slow").touch()
    job = Job(work, "space.yaml --out run")
    seconds["submitted, until both hosts train"] = witness.both_hosts_train()
    assert job["BatchHost"] == "host1"

    shell("sbatch --partition=urgent --nodes=2 --exclusive --output=/dev/null --wrap=true")
    wait_for(lambda: job["JobState"] == "PENDING")
    seconds["pre-empted and requeued, until both hosts train"] = witness.both_hosts_train()

    cluster.plug("host2", connected=False)
    seconds["network cut, until the loss is noticed"] = noticed(job)
    cluster.plug("host2", connected=True)
    shell(f"scontrol requeue {job.id}")
    wait_for(lambda: job["JobState"] == "PENDING")
    seconds["requeued by hand, until both hosts train"] = witness.both_hosts_train()

    orphan = witness.training_on("host2")
    cluster.kill("host2")
    seconds["worker host killed, until the loss is noticed"] = noticed(job)
    (work / "slow").unlink()
    shell("scontrol update NodeName=host2 State=DOWN Reason=killed")  # as Slurm would after five minutes
    outcome = job.end() | {"restarts": int(job["Restarts"]), "tracebacks": job.output.count("Traceback")}
    hosts_of_orphan = [record["host"] for record in witness.saved() if record["training"] == orphan]
    return outcome | {"killed_training_ended_on": hosts_of_orphan[-1], "seconds": seconds} | audit(work, witness)


def noticed(job: Job) -> int:
    before = job.output.count("lost its worker")
    return wait_for(lambda: job.output.count("lost its worker") > before)


def audit(work: Path, witness: Witness) -> dict[str, Any]:
    """An epoch is known by the time that it took, which no second training of it would repeat."""
    run, saved = open_run(work / "run"), witness.saved()
    kept = {
        (name, e.epoch, e.seconds) for name in {record["training"] for record in saved} for e in run.ledger.epochs(name)
    }
    return {
        "trials": Counter(trial.state for trial in run.trials()),
        "epochs_in_ledger": sum(len(trial.epochs) for trial in run.trials()),
        "epochs_saved": Counter(record["host"] for record in saved),
        "epochs_lost": sum((record["training"], record["epoch"], record["seconds"]) not in kept for record in saved),
        "epochs_trained_twice": len(saved) - len({(record["training"], record["epoch"]) for record in saved}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    work = parser.parse_args().work.resolve()
    if os.getpid() != 1:
        namespaces = ["--net", "--uts", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        os.execvp("unshare", ["unshare", *namespaces, *sys.orig_argv])

    (home := work / "home").mkdir(parents=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")  # or Ray's head would ask cloud metadata addresses
    (work / "space.yaml").write_text(yaml.safe_dump(SPACE))
    os.environ.pop("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", None)
    os.environ.update(
        HOME=str(home),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_TMPDIR=str(work / "local"),
        WITNESS=str(work),
        PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        PYTHONPATH=f"{Path(__file__).with_name('witness')}:{ROOT}",
    )
    cluster = Cluster(work)
    wait_for(lambda: shell("sinfo --noheader --partition=normal --format=%T || true") == "idle")
    results = {"slurm": shell("sinfo --version"), "ray": version("ray")}
    results["ray_cannot_start"] = Job(work, "space.yaml", "RAY_TMPDIR=/dev/null").end()
    results["search"] = break_a_search(work, cluster)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()

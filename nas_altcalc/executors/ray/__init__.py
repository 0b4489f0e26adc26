"""Trainings on Ray Tune: on a private Ray that stays on loopback, or on a user's cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nas_altcalc.executors.hardware import explain_unusable_gpus
from nas_altcalc.executors.ray.access import Access
from nas_altcalc.executors.ray.embedded import embedded_ray
from nas_altcalc.executors.ray.joining import cluster_address, in_job_copy, joined_ray, outside_job_copy
from nas_altcalc.executors.signals import exiting_on_termination
from nas_altcalc.messages import note
from nas_altcalc.runs.folder import CheckpointStore
from nas_altcalc.runs.loop import Loop
from nas_altcalc.space.settings import Resources
from nas_altcalc.training.task import Task


@dataclass(frozen=True)
class RayExecutor:
    task: Task
    checkpoints: CheckpointStore
    resources: Resources
    address: str | None
    wait: bool  # for a cluster to grow a node that fits a training

    def run(self, loop: Loop) -> None:
        cluster = cluster_address(self.address)
        data = Path(self.task.source)
        if not cluster:
            explain_unusable_gpus(self.resources)
        elif data.is_absolute() and in_job_copy(data):
            note(f"{data.name} lies in Ray's temporary copy of the working directory, so `confirm` will need --data.")
        with started_ray(cluster) as logs:
            from nas_altcalc.executors.ray.tune import run_on_tune  # imports Ray, which must see the guards first

            access = Access.to(self.task, self.checkpoints)  # and so may this
            run_on_tune(loop, self.task, self.resources, access, joined=cluster is not None, wait=self.wait, logs=logs)


@contextmanager
def started_ray(cluster: str | None) -> Iterator[Path]:
    """Join the cluster at that address, or else start a private Ray. Yield the folder of its logs."""
    ray = joined_ray(cluster) if cluster else embedded_ray()
    # Twice, because Ray's start puts in a handler of its own and never takes it out.
    with outside_job_copy(), exiting_on_termination(), ray as logs, exiting_on_termination():
        yield logs

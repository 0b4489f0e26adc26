"""Running jobs on Ray Tune. Import this only once Ray has been started: it imports Ray.

Tune places the jobs, reuses workers and restarts those that die. It decides nothing and keeps no record:
its searcher and scheduler only relay to a `JobSource`.
"""

import math
import tempfile
from collections.abc import Callable
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from nas_altcalc.errors import InputError
from nas_altcalc.space.settings import Resources
from nas_altcalc.tuning.embedded_ray import environment
from nas_altcalc.tuning.jobs import Job, JobSource
from nas_altcalc.tuning.worker import Worker

RETRIES = 2  # after a worker's death

_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}


def run_jobs(source: JobSource, resources: Resources) -> None:
    request, slots = _trial_request(resources)
    relay = _Relay(source, threads=max(math.floor(resources.cpus_per_trial), 1))
    # Tune keeps a finished job's worker only for a job that is already waiting, so one waits for each.
    waiting = {"TUNE_MAX_PENDING_TRIALS_PG": str(slots)}
    with tempfile.TemporaryDirectory() as scratch, environment(_TUNE_SETTINGS | waiting):
        tune.run(
            Worker,
            search_alg=_Searcher(relay),
            scheduler=_Scheduler(relay),
            callbacks=[_Starts(relay)],
            stop=_Stopper(relay),
            num_samples=-1,
            resources_per_trial=tune.PlacementGroupFactory([request]),
            reuse_actors=True,
            max_failures=RETRIES,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            trial_dirname_creator=lambda trial: trial.trial_id,
            storage_path=scratch,
            raise_on_failed_trial=False,
            verbose=0,
        )
    if relay.error:
        raise relay.error


def _trial_request(resources: Resources) -> tuple[dict[str, float], int]:
    """What one trial asks for, and how many such fit at once. Ray would wait for ever on too large a request."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus = resources.gpus_per_trial
    if gpus == "auto":
        gpus = float(any(node.get("GPU") for node in nodes))
    request = {"CPU": resources.cpus_per_trial} | ({"GPU": gpus} if gpus else {})
    slots = sum(min(int(node.get(kind, 0) / amount) for kind, amount in request.items()) for node in nodes)
    if not slots:
        offers = "; ".join(f"{node.get('CPU', 0):g} CPUs and {node.get('GPU', 0):g} GPUs" for node in nodes)
        raise InputError(
            f"A trial asks for {resources.cpus_per_trial:g} CPUs and {gpus:g} GPUs, but the nodes have: {offers}. "
            "Lower `resources.cpus_per_trial` or `resources.gpus_per_trial`."
        )
    return request, slots


class _Relay:
    def __init__(self, source: JobSource, threads: int) -> None:
        self.source, self.threads = source, threads
        self.error: Exception | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its helpers for a resume of its own, which is never used

    def tell(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Tune would wrap an error or blame a trial for it. It is kept, and raised once Tune has stopped."""
        if self.error is None:
            try:
                return method(*arguments)
            except Exception as error:
                self.error = error
        return None

    def report(self, job: Job, result: dict[str, Any]) -> bool:
        if "failure" in result:
            return bool(self.tell(self.source.on_failure, job, result["failure"]))
        return bool(self.tell(self.source.on_epochs, job, result["epochs"]))


class _Searcher(Searcher):
    def __init__(self, relay: _Relay) -> None:
        super().__init__()
        self.relay = relay

    def suggest(self, trial_id: str) -> Any:
        job = self.relay.tell(self.relay.source.next_job)
        return Searcher.FINISHED if job is None else {"job": job, "threads": self.relay.threads}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The scheduler has heard of it."""

    def save(self, checkpoint_path: str) -> None:
        """The source keeps the record."""


class _Scheduler(FIFOScheduler):
    def __init__(self, relay: _Relay) -> None:
        super().__init__()
        self.relay = relay

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        return TrialScheduler.CONTINUE if self.relay.report(trial.config["job"], result) else TrialScheduler.STOP

    def on_trial_complete(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> None:
        self.relay.report(trial.config["job"], result)

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        reason = f"Its worker died {RETRIES + 1} times. The usual cause is too little memory."
        self.relay.report(trial.config["job"], {"failure": reason})


class _Starts(tune.Callback):
    def __init__(self, relay: _Relay) -> None:
        self.relay = relay

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.relay.tell(self.relay.source.on_start, trial.config["job"])


class _Stopper(tune.Stopper):
    def __init__(self, relay: _Relay) -> None:
        self.relay = relay

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.relay.error is not None

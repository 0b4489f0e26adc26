"""The search itself: which trial comes next, which is stopped, and what the study records of each."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import optuna
from optuna.pruners import BasePruner, NopPruner, SuccessiveHalvingPruner
from optuna.trial import TrialState
from optuna_dashboard import save_note

from nas_altcalc.errors import InputError
from nas_altcalc.space import Config, Point, candidate_key, count_parameters, fingerprint
from nas_altcalc.space.equations import equations, routing_summary
from nas_altcalc.space.settings import Search
from nas_altcalc.tuning.distributions import distributions, params_of
from nas_altcalc.tuning.jobs import Epochs, Job
from nas_altcalc.tuning.proposals import Proposer
from nas_altcalc.tuning.records import Trial, epoch_attribute, mean_cider
from nas_altcalc.tuning.run_folder import Run
from nas_altcalc.tuning.tidying import tidy_trials

FAILURES_THAT_STOP = 3  # if the first trials all fail alike, so will the rest


@dataclass(frozen=True)
class Progress:
    trials: list[Trial]  # by number
    started: set[int]  # running trials that have a worker; the others wait for one
    budget: int
    done: float  # in trials, where a running one counts by its epochs


def pruner_of(search: Search) -> BasePruner:
    """After epochs 1, 2, 4 and so on, the better half goes on."""
    return SuccessiveHalvingPruner(min_resource=1, reduction_factor=2) if search.pruner == "asha" else NopPruner()


class StudyDriver:
    """A `JobSource` over an Optuna study. All that it knows can be read back from the study."""

    def __init__(self, run: Run, proposer: Proposer, progress: Callable[[Progress], None]) -> None:
        self.run, self.space, self._proposer, self._progress = run, run.space, proposer, progress
        self.study = run.study(pruner=pruner_of(self.space.search))
        self._live: dict[int, tuple[optuna.Trial, Job]] = {}
        self._started: set[int] = set()
        self.requeue_running()
        stored = self.study.get_trials(deepcopy=False)
        self._trials = [Trial.of(trial) for trial in stored]
        self._tried = {trial.user_attrs["candidate"] for trial in stored}

    def requeue_running(self) -> None:
        """Trials that no process is training any more wait for the next start, and keep their epochs."""
        for trial in self.study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            self.run.storage.set_trial_state_values(trial._trial_id, TrialState.WAITING)

    def has_work(self) -> bool:
        if sum(trial.finished for trial in self._trials) + len(self._live) >= self.space.search.trials:
            return False
        return any(trial.state == "WAITING" for trial in self._trials) or self._add_baseline() or self._add_proposal()

    def next_job(self) -> Job | None:
        if not self.has_work():
            return None
        trial = self.study.ask()
        record = self._refresh(trial.number)
        if record.in_space:
            for key, distribution in distributions(self.space).items():
                trial._suggest(key, distribution)  # takes the enqueued value
        config = self.run.config(record)
        save_note(trial, _note(record, config))
        job = Job(trial.number, config, self.run.seeds_of(config), self.run.trial_folder(trial.number))
        self._live[job.number] = trial, job
        return job

    def on_start(self, job: Job) -> None:
        self._started.add(job.number)
        self._refresh(job.number)

    def on_epochs(self, job: Job, epochs: Epochs) -> bool:
        if job.number not in self._live:
            return False
        trial, record = self._live[job.number][0], self._trials[job.number]
        for epoch in range(len(record.epochs) + 1, len(epochs) + 1):
            if epoch not in self._stored(job.number).intermediate_values:
                trial.report(mean_cider(epochs[epoch - 1]), epoch)
            trial.set_user_attr(epoch_attribute(epoch), [asdict(seed) for seed in epochs[epoch - 1]])
        # Baselines are asked too: the call enters their scores among those that others must beat.
        outdone = trial.should_prune()
        if len(epochs) == job.config.training.epochs:
            self._finish(job, TrialState.COMPLETE, mean_cider(epochs[-1]))
        elif outdone and not record.baseline:
            self._finish(job, TrialState.PRUNED)
        else:
            self._refresh(job.number)
        return job.number in self._live

    def on_failure(self, job: Job, reason: str) -> None:
        self._live[job.number][0].set_user_attr("failure", reason)
        self._finish(job, TrialState.FAIL)
        reasons = [trial.failure for trial in self._trials if trial.finished]
        if len(reasons) >= FAILURES_THAT_STOP and set(reasons) == {reason}:
            raise InputError(f"The first {len(reasons)} trials all failed alike, so the search has stopped. {reason}")

    def _finish(self, job: Job, state: TrialState, cider: float | None = None) -> None:
        trial, _ = self._live.pop(job.number)
        self.study.tell(trial, cider, state)
        self._started.discard(job.number)
        self._refresh(job.number)
        tidy_trials(self.run, self._trials)

    def _add_baseline(self) -> bool:
        for preset in self.space.search.baselines:
            config = self.space.baseline(preset)
            if candidate_key(config) not in self._tried:
                point = self._proposer.distinct.locate(config)
                marks = {"baseline": preset} | ({"outside the space": True} if point is None else {})
                self._add(config, point or {}, marks)
                return True
        return False

    def _add_proposal(self) -> bool:
        # A study object caches its trials from one `ask` to the next, so the sampler gets a new one.
        point = self._proposer.propose(self.run.study(), self._tried, draw=len(self._trials))
        if point is not None:
            self._add(self.space.config(point), point, {})
        return point is not None

    def _add(self, config: Config, point: Point, marks: dict[str, Any]) -> None:
        """One write creates the trial with all that identifies it, so a crash cannot leave half of one."""
        data = self.run.record["data"]
        attributes = {
            "routing": routing_summary(config),
            "fingerprint": fingerprint(config),
            "candidate": candidate_key(config),
            "parameters": count_parameters(config, data["vocab_size"], data["feature_size"]),
        }
        self.study.enqueue_trial(params_of(point), user_attrs=attributes | marks)
        self._tried.add(attributes["candidate"])
        self._trials.append(Trial.of(self._stored(len(self._trials))))

    def _stored(self, number: int) -> optuna.trial.FrozenTrial:
        storage = self.run.storage
        return storage.get_trial(storage.get_trial_id_from_study_id_trial_number(self.study._study_id, number))

    def _refresh(self, number: int) -> Trial:
        self._trials[number] = Trial.of(self._stored(number))
        running = sum(len(self._trials[n].epochs) / job.config.training.epochs for n, (_, job) in self._live.items())
        done = sum(trial.finished for trial in self._trials) + running
        self._progress(Progress(list(self._trials), set(self._started), self.space.search.trials, done))
        return self._trials[number]


def _note(trial: Trial, config: Config) -> str:
    """What the dashboard shows on a trial's page, in Markdown."""
    step = "\n".join(equations(config))
    title = f"Baseline {trial.baseline}" if trial.baseline else f"Model {trial.fingerprint}"
    return f"**{title}**, {trial.parameters:,} parameters\n\n`{trial.routing}`\n\n```\n{step}\n```\n"

"""What holds for every executor, and what the loop promises whichever policy asks."""

import logging
from collections import Counter
from types import SimpleNamespace

import pytest
import torch

from nas_altcalc import load_config, results, search
from nas_altcalc.executors import TableExecutor, job
from nas_altcalc.executors.in_process import InProcessExecutor
from nas_altcalc.executors.ray import RayExecutor
from nas_altcalc.runs import Candidate, Ledger, Loop, Request
from nas_altcalc.runs.folder import CheckpointStore
from nas_altcalc.runs.ledger import Journal
from nas_altcalc.space.settings import Resources
from nas_altcalc.tasks import open_task
from nas_altcalc.training.checkpoints import restore_checkpoint
from nas_altcalc.training.trainer import Trainer
from tests.pretend import PretendExecutor, Search, epochs_of
from tests.support import tiny

CANDIDATE = Candidate.of(load_config(tiny(training={"epochs": 3})))


class Script:
    """Asks for each group of (seed, until) once the group before has ended."""

    def __init__(self, *groups):
        self.groups, self.queue, self.open, self.ended = list(groups), [], 0, []

    def next_request(self, wanted):
        if not self.queue and not self.open and self.groups:
            self.queue = [Request(CANDIDATE, *asked) for asked in self.groups.pop(0)]
            self.open = len(self.queue)
        return self.queue.pop(0) if self.queue else None

    def on_start(self, request):
        pass

    def on_epoch(self, request):
        return True

    def on_end(self, request, failure):
        self.open -= 1
        self.ended.append((request.seed, request.until, failure))


def test_a_loop_with_nothing_to_train_reports_no_progress():
    changes = []
    assert not Loop(Script(), Ledger(), on_change=lambda: changes.append(1)).has_work()
    assert not changes


def unbroken(seed):
    trainer = Trainer(Request(CANDIDATE, seed, 3).config, open_task("demo"), torch.device("cpu"))
    return [trainer.run_epoch() for _ in range(3)]


@pytest.mark.parametrize("kind", ["in_process", "table", pytest.param("ray", marks=pytest.mark.slow)])
def test_a_training_is_paused_extended_and_given_another_seed(kind, tmp_path):
    truth, task = {seed: unbroken(seed) for seed in (0, 1)}, open_task("demo")
    given = task, CheckpointStore(tmp_path / "c", task.digest)
    executor = {
        "in_process": InProcessExecutor(*given, Resources(gpus_per_trial=0)),
        "ray": RayExecutor(*given, Resources(gpus_per_trial=0), address=None, wait=False),
        "table": TableExecutor(lambda request: truth[request.seed], lambda: True),
    }[kind]
    policy, ledger, reports = Script([(0, 1)], [(1, 1)], [(1, 2)], [(0, 3), (0, 2), (1, 1)]), Ledger(), []
    record = ledger.record
    ledger.record = lambda training, epochs, details: (
        reports.append((training, len(epochs))),
        record(training, epochs),
    )
    Loop(policy, ledger).run(executor)

    for seed, epochs in {0: 3, 1: 2}.items():
        found = ledger.epochs(CANDIDATE.training(seed))
        assert [epoch.val_loss for epoch in found] == pytest.approx([epoch.val_loss for epoch in truth[seed][:epochs]])
    assert len(reports) == len(set(reports)) == 5  # no epoch twice
    assert Counter(policy.ended) == Counter((*pair, None) for pair in [(0, 1), (1, 1), (1, 2), (0, 3), (0, 2), (1, 1)])


def test_an_extension_keeps_its_trainer_and_a_pause_gives_it_up(tmp_path, monkeypatch):
    restored = []
    monkeypatch.setattr(job, "restore_checkpoint", lambda *given: restored.append(1) or restore_checkpoint(*given))
    task = open_task("demo")
    executor = InProcessExecutor(task, CheckpointStore(tmp_path, task.digest), Resources(gpus_per_trial=0))
    Loop(Script([(0, 1)], [(0, 2)], [(1, 1)], [(0, 3)]), ledger := Ledger()).run(executor)
    assert (len(ledger.epochs(CANDIDATE.training(0))), len(restored)) == (3, 1)


def test_a_request_waits_for_the_training_that_another_has_begun():
    loop = Loop(policy := Script([(0, 2), (0, 1), (0, 3)]), Ledger())
    job = loop.next_request()
    assert (loop.next_request(), loop.has_work()) == (None, True)
    assert not loop.on_epochs(job.training, epochs_of(job, lambda *_: 0.5, 2))
    assert loop.next_request().until == 3
    assert policy.ended == [(0, 2, None), (0, 1, None)]


def test_what_one_command_paid_for_starts_no_executor_in_another(tmp_path):
    Loop(Script([(0, 3)]), Ledger(Journal(tmp_path / "ledger"))).run(PretendExecutor())
    Loop(policy := Script([(0, 2)], [(0, 3)]), Ledger(Journal(tmp_path / "ledger"))).run(None)
    assert len(policy.ended) == 2


def test_trials_that_share_a_seed_share_its_training(tmp_path):
    space = tiny(training={"seed": [0, 1]}, search={"seeds": 2, "pruner": "none"})
    (executor := PretendExecutor(lambda job, epoch, seed: seed)).run(Search(space, tmp_path))
    assert [row["cider"] for row in results(tmp_path)] == [1.5, 0.5]
    assert len(executor.paid) == 3 * 2


def test_a_search_in_process_needs_no_ray_and_fails_only_the_trials_that_diverge(tmp_path, monkeypatch, caplog):
    monkeypatch.delattr(RayExecutor, "run")
    space = tiny(training={"learning_rate": [1e-3, 1e30]}, resources={"executor": "in-process"})
    with caplog.at_level(logging.WARNING):
        complete, failed = results(search(space, tmp_path))
    assert (complete["state"], complete["epochs"], failed["state"]) == ("COMPLETE", 2, "FAIL")
    assert "NaN" in failed["failure"]
    assert [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.safetensors")] == [
        "trials/0/weights.safetensors"
    ]


def test_an_epoch_that_two_commands_record_counts_once_and_keeps_its_first_record(tmp_path):
    first, second = Ledger(Journal(path := tmp_path / "ledger")), Ledger(Journal(path))
    job = SimpleNamespace(seed=0)
    first.record("training", epochs_of(job, lambda *_: 0.1, 1))
    second.record("training", epochs_of(job, lambda *_: 0.2, 2))
    assert [epoch.score for epoch in Ledger(Journal(path)).epochs("training")] == [0.1, 0.2]

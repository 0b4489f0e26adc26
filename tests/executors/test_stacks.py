"""`resources.stack`, from the loop to the checkpoints."""

import os
import signal
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch

from nas_altcalc import InputError, compare, load_config, load_space, search
from nas_altcalc.executors import job
from nas_altcalc.executors.dispatch import Dispatcher
from nas_altcalc.executors.hardware import usable_cpus
from nas_altcalc.executors.in_process import InProcessExecutor
from nas_altcalc.executors.ray import RayExecutor
from nas_altcalc.runs import Candidate, Ledger, Loop, Request, open_run
from nas_altcalc.runs.folder import CheckpointStore
from nas_altcalc.runs.loop import Failure
from nas_altcalc.searching.pooled.model import PooledModel
from nas_altcalc.space.settings import Resources
from nas_altcalc.tasks import open_task
from nas_altcalc.training.trainer import Trainer
from tests.pretend import Search, epochs_of
from tests.support import tiny

QUICK = {"steps_per_epoch": 1, "max_words": 3}


def request(seed, until=1, hidden_size=8, **training):
    config = load_config(tiny(architecture={"hidden_size": hidden_size}, training=QUICK | training))
    return Request(Candidate.of(config), seed, until)


class Listed:
    """Asks for some requests, and extends those in `further` when they end."""

    def __init__(self, requests, further=()):
        self.queue, self.further, self.failures, self.late = list(requests), list(further), {}, False

    def next_request(self, wanted):
        return self.queue.pop(0) if self.queue else None

    def on_start(self, request):
        pass

    def on_epoch(self, request):
        return not self.late

    def on_end(self, request, failure):
        self.failures |= {request.seed: failure} if failure else {}
        self.queue += [asked for asked in self.further if asked.training == request.training and asked != request]


@pytest.fixture
def sizes(monkeypatch):
    """Of each stack that trains an epoch in this process. Larger ones than `sizes.most` raise `sizes.error`."""

    class Sizes(list):
        most, error = 100, None

    def run(members, real=job.run_epochs):
        seen.extend(map(len, members.values()))
        return [seen.error] * len(members) if seen[-1] > seen.most else real(members)

    monkeypatch.setattr(job, "run_epochs", run)
    return (seen := Sizes())


def run(policy, tmp_path, kind="in_process", stack=4, cpus_per_trial=1):
    given = open_task("demo"), CheckpointStore(tmp_path / "checkpoints", open_task("demo").digest)
    resources = Resources(gpus_per_trial=0, stack=stack, cpus_per_trial=cpus_per_trial)
    executor = RayExecutor(*given, resources, None, False) if kind == "ray" else InProcessExecutor(*given, resources)
    policy.ledger = Ledger()
    Loop(policy, policy.ledger).run(executor)
    return policy.ledger


def assert_as_alone(ledger, requests):
    for asked in requests:
        trainer = Trainer(asked.config, open_task("demo"), torch.device("cpu"))
        expected = [trainer.run_epoch().val_loss for _ in range(asked.until)]
        assert [epoch.val_loss for epoch in ledger.epochs(asked.training)] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("kind", ["in_process", pytest.param("ray", marks=pytest.mark.slow)])
def test_members_pause_diverge_and_are_extended_alone(kind, sizes, tmp_path):
    paused, whole, extended, other_size = request(0), request(1, 2), request(2, 2), request(4, hidden_size=6)
    exploding = request(3, learning_rate=1e38, schedule="step")
    others = [request(5 + seed) for seed in range(4 * os.cpu_count()) if kind == "ray"]  # a stack for each worker
    policy = Listed([paused, other_size, whole, request(2), exploding, *others], further=[extended])
    ledger = run(policy, tmp_path, kind)
    assert_as_alone(ledger, [paused, whole, extended, other_size])
    assert list(policy.failures) == [3] and "NaN" in policy.failures[3].reason
    assert ledger.epochs(paused.training)[0].seconds == ledger.epochs(whole.training)[0].seconds  # shares of one epoch
    assert kind == "ray" or sizes == [3, 3]


def test_members_whose_epochs_were_saved_and_never_reported_are_not_trained_again(sizes, tmp_path):
    first = run(Listed(map(request, range(2))), tmp_path)
    again = run(Listed(map(request, range(4))), tmp_path).histories()
    assert run(Listed(map(request, range(4))), tmp_path).histories() == again == again | first.histories()
    assert sizes == [2, 2]


def test_a_stack_that_runs_out_of_memory_shrinks_for_good(sizes, tmp_path, caplog):
    sizes.most, sizes.error = 2, torch.OutOfMemoryError("CUDA out of memory.")
    ledger = run(policy := Listed(requests := [request(seed) for seed in range(8)]), tmp_path)
    assert (sizes, policy.failures) == ([4, 2, 2, 2, 2], {})
    assert "now hold 2" in caplog.text
    assert_as_alone(ledger, requests[:2])


@pytest.mark.parametrize(
    ("error", "failures", "tries", "machine_fault"),
    [
        (torch.OutOfMemoryError("out of memory"), 99, 3, True),
        (OSError("Input/output error"), 99, 3, True),
        (torch.OutOfMemoryError("out of memory"), 2, 3, None),
        (KeyError(), 99, 1, False),
    ],
)
def test_only_what_may_be_the_machines_is_retried(error, failures, tries, machine_fault, tmp_path, monkeypatch):
    calls = []

    def run_epoch(trainer, real=Trainer.run_epoch):
        if trainer.config.training.seed == 7:
            calls.append(1)
            if len(calls) <= failures:
                raise error
        return real(trainer)

    monkeypatch.setattr(Trainer, "run_epoch", run_epoch)
    ledger = run(policy := Listed([request(7)]), tmp_path, stack=1)
    assert len(calls) == tries
    if machine_fault is None:
        assert not policy.failures
        assert_as_alone(ledger, [request(7)])
    else:
        assert policy.failures[7].machine_fault == machine_fault


def test_what_fails_in_every_stack_trains_alone(sizes, tmp_path, caplog):
    sizes.most, sizes.error = 1, RuntimeError("vmap: data-dependent control flow")
    ledger = run(policy := Listed(requests := [request(seed) for seed in range(4)]), tmp_path)
    assert (sizes, policy.failures) == ([4, 2, 2], {})
    assert caplog.text.count("data-dependent control flow") == 1
    assert_as_alone(ledger, requests)


@pytest.mark.slow
def test_a_stack_whose_worker_dies_goes_on_in_halves(tmp_path, caplog):
    class Killing(Listed):
        killed = False

        def on_epoch(self, request):
            if not self.killed and (details := self.ledger.details.get(request.training)):
                os.kill(details.process, signal.SIGKILL)
                self.killed = True
            return True

    requests = [request(seed, 3, epochs=3) for seed in range(2 * os.cpu_count())]
    ledger = run(policy := Killing(requests), tmp_path, "ray", stack=2)
    assert policy.killed and not policy.failures
    assert "smaller ones, or alone. Its worker died." in caplog.text
    assert_as_alone(ledger, requests[:4])


@pytest.mark.slow
def test_workers_last_from_one_round_of_trainings_to_the_next(tmp_path):
    class InRounds(Listed):
        def on_end(self, ended, failure):
            self.further.remove(ended)
            if not self.further and rounds:
                self.queue, self.further = list(rounds[0]), rounds.pop(0)

    workers = 3  # Tune itself keeps one that is idle
    rounds = [[request(10 * n + k, epochs=1, steps_per_epoch=200 + 200 * k) for k in range(workers)] for n in range(3)]
    resources = {"stack": 1, "cpus_per_trial": round(usable_cpus() / (workers + 0.5), 2)}
    ledger = run(InRounds(rounds[0], rounds.pop(0)), tmp_path, "ray", **resources)
    processes = [details.process for details in ledger.details.values()]
    assert len(processes) == 3 * workers and len(set(processes)) <= workers
    assert len(set(processes[workers:])) > 1  # or one did all the later rounds while new ones were starting


H100 = 80e9


def dispatcher_of(policy, setting):
    return Dispatcher(Loop(policy, Ledger()), open_task("demo"), setting, print)


def members(groups):
    return [[asked.seed for asked in group.requests] for group in groups]


def an_epoch(dispatcher, worker):
    """Reports one more of all that the worker has."""
    ledger = dispatcher._loop._ledger
    reports = [
        [(epochs_of(one, made_up, len(ledger.epochs(one.training)) + 1), None) for one in group.requests]
        for group in dispatcher.groups[worker]
    ]
    dispatcher.report(worker, reports)


def test_tries_are_counted_anew_after_a_new_epoch_and_not_after_a_repeated_one():
    dispatcher = dispatcher_of(policy := Listed([asked := request(0, 9)]), 1)
    death = Failure("Its worker died.", machine_fault=True)
    first, second = ([(epochs_of(asked, made_up, count), None)] for count in (1, 2))
    for outcome in (first, death, death, second, death, first, death, second, death):
        assert not policy.failures and dispatcher.assign("worker", 0)
        dispatcher.report("worker", [outcome])
    assert policy.failures == {0: Failure("Its worker died. The training was tried 3 times.", machine_fault=True)}


def test_a_worker_leaves_the_others_their_share():
    dispatcher = dispatcher_of(Listed(map(request, range(10))), 8)
    assert [sum(map(len, members(dispatcher.assign(worker, H100, 3)))) for worker in "abcd"] == [4, 4, 2, 0]


def test_a_worker_that_comes_late_takes_over_some_trainings():
    dispatcher = dispatcher_of(Listed(request(seed, 2) for seed in range(6)), "auto")
    assert members(dispatcher.assign("first", H100)) == [[0, 1, 2, 3, 4, 5]]
    assert dispatcher.assign("late", H100, 2) == []
    an_epoch(dispatcher, "first")
    assert [members(dispatcher.assign(worker, H100, 2)) for worker in ("first", "late")] == [[[0, 1, 2]], [[3, 4, 5]]]


def test_a_gpu_trains_shapes_side_by_side_and_fills_the_slots_of_those_that_end():
    requests = [request(seed, until=1 + seed % 2, hidden_size=8 if seed % 3 else 6) for seed in range(9)]
    dispatcher = dispatcher_of(Listed(requests), 6)
    assert members(dispatcher.assign("gpu", H100)) == [[0, 3], [1, 2, 4, 5]]
    an_epoch(dispatcher, "gpu")
    assert members(dispatcher.assign("gpu", H100)) == [[3, 6], [1, 5, 7, 8]]


def test_stacks_are_sized_by_each_workers_own_memory():
    dispatcher = dispatcher_of(Listed(request(seed, hidden_size=128) for seed in range(400)), "auto")
    sizes = [len(dispatcher.assign(str(memory), memory)[0].requests) for memory in (1e8, 2e9, H100)]
    assert 1 == sizes[0] < sizes[1] < sizes[2] == 128


def test_a_training_that_needs_a_worker_to_itself_is_not_passed_over_for_ever():
    lone = request(9, self_critical=True)
    dispatcher = dispatcher_of(Listed([request(0, 2), lone, *map(request, range(1, 8))]), 3)
    assigned = []
    while groups := dispatcher.assign("gpu", H100):
        assigned += members(groups)
        an_epoch(dispatcher, "gpu")
    assert assigned[:3] == [[0, 1], [0], [9]]


def test_kept_stacks_serve_again_and_give_way_when_memory_is_short():
    kept, made = job.StackCache(), []

    def get(**sizes):
        groups = {shape: job.Group([None] * size, capacity=40) for shape, size in sizes.items()}
        return kept.get(groups, lambda *key: made.append(key) or key)

    assert get(a=7, b=3) == get(a=2, b=4) == [("a", 8), ("b", 4)]
    assert get(c=30) == [("c", 32)] and get(b=1) == [("b", 4)] and len(made) == 3
    assert get(a=8) == [("a", 8)] and len(made) == 4


def test_without_stacks_the_policy_is_not_asked_ahead():
    assert members(dispatcher_of(policy := Listed(map(request, range(3))), "auto").assign("cpu", 0)) == [[0]]
    assert len(policy.queue) == 2


def test_requests_that_wait_are_dropped_once_the_time_is_over():
    dispatcher = dispatcher_of(policy := Listed(map(request, range(6))), 2)
    assert members(dispatcher.assign("a", H100, 2)) == [[0, 1]]
    policy.late = True
    assert dispatcher.assign("b", H100, 2) == []


def test_a_search_gives_the_same_trials_with_stacks(sizes, tmp_path):
    def searched(stack, **settings):
        space = tiny(
            architecture={"channels": 2},
            routing={"language": ["per_channel", "merged", "ring"]},
            training=QUICK | {"epochs": 1},
            search={"sampler": "grid", "pruner": "none", "baselines": []} | settings,
            resources={"executor": "in_process", "gpus_per_trial": 0, "stack": stack},
        )
        search(space, out=(out := tmp_path / f"{stack}"))
        return {trial.number: trial.epochs[0][0].val_loss for trial in open_run(out).trials()}

    assert searched(3) == pytest.approx(searched(1), rel=1e-4)
    searched(2, objectives=["decoding_time"], trials=2)  # which only a lone training can measure
    assert sizes == [3]


def test_a_comparison_tunes_in_one_round_and_tests_in_another(sizes, tmp_path):
    configs = [
        tiny(name=f"size{size}", architecture={"hidden_size": size}, training=QUICK | {"epochs": 1}) for size in (8, 6)
    ]
    resources = {"resources.stack": 8, "resources.executor": "in_process"}
    compare(configs, out=tmp_path, seeds=5, overrides=resources)
    assert sizes[:2] == [7, 7] and set(sizes[2:]) == {5}


@pytest.mark.parametrize("value", [0, -1, 2.5, "many", 5000])
def test_other_values_are_refused(value):
    with pytest.raises(InputError, match=r"resources\.stack.*`auto`"):
        load_space(tiny(resources={"stack": value}))


def test_a_pooled_search_fills_stacks_with_few_fits_and_still_learns_as_it_goes(tmp_path, monkeypatch):
    fits, sizes, changes = [], [], []
    monkeypatch.setattr(PooledModel, "refit", lambda *given, real=PooledModel.refit: fits.append(1) or real(*given))
    loop = Search(Path(__file__).parents[2] / "search_spaces" / "routing.yaml", tmp_path, **WIDE)
    loop._on_change = lambda: changes.append(1)
    dispatcher = Dispatcher(loop, open_task("demo"), "auto", print)
    while groups := dispatcher.assign("gpu", H100):
        assert len(loop.policy.pending) <= 31  # a third of the budget
        sizes.append(sum(len(group.requests) for group in groups))
        an_epoch(dispatcher, "gpu")
    trials = loop.folder.trials()
    assert len(trials) == 90 and all(trial.finished for trial in trials)
    assert len({trial.model for trial in trials}) >= 40 and sum(sizes) <= 90 * 3
    assert np.median(np.repeat(sizes, sizes)) >= 25
    assert len(fits) < sum(sizes) / 3 and len(changes) <= 3 * len(sizes) + 2
    assert loop.policy.pick(trials).params["routing.merge"] == "mean"


WIDE = {"data": "demo", "search.trials": 90}


def made_up(request, epoch, seed):
    return 0.4 + 0.1 * (request.config.routing.merge == "mean") + Random(request.training).gauss(0, 0.01) - 0.1 / epoch

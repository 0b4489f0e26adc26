"""A score may come only from the weights after a training's last epoch."""

import errno
import os
import shutil
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from nas_altcalc import InputError, load_config
from nas_altcalc.executors import job
from nas_altcalc.executors.in_process import InProcessExecutor
from nas_altcalc.runs import Candidate, Ledger, Loop, Request
from nas_altcalc.runs.folder import CheckpointStore
from nas_altcalc.space.settings import Resources
from nas_altcalc.tasks import open_task
from nas_altcalc.training.checkpoints import predict_from
from nas_altcalc.training.records import Metric
from tests.support import tiny

FINAL = Request(Candidate.of(load_config(tiny())), seed=3, until=2)
AGAIN = replace(FINAL, again=True)


@dataclass
class InTurn:
    requests: list
    failures: list = field(default_factory=list)

    def next_request(self, wanted):
        return self.requests.pop(0) if self.requests else None

    def on_start(self, request):
        pass

    def on_epoch(self, request):
        return True

    def on_end(self, request, failure):
        self.failures += [failure] if failure else []


@pytest.fixture
def store(tmp_path):
    return CheckpointStore(tmp_path, open_task("demo").digest)


def meet(store, *requests, ledger=None):
    policy, ledger = InTurn(list(requests)), ledger or Ledger()
    Loop(policy, ledger).run(InProcessExecutor(open_task("demo"), store, Resources(gpus_per_trial=0)))
    assert not policy.failures
    return ledger


def outputs(store):
    return predict_from(store.path(FINAL.training), FINAL.config, open_task("demo"), "test", np.arange(2))


def delete(store):
    store.delete(FINAL.training)


def cut(store):
    os.truncate(path := store.path(FINAL.training), path.stat().st_size - 1)


def put_back_an_epoch(store):
    delete(store)
    meet(store, replace(FINAL, until=1))


def swap_the_seed(store):
    meet(store, other := replace(FINAL, seed=4))
    shutil.copyfile(store.path(other.training), store.path(FINAL.training))


@pytest.mark.parametrize("harm", [delete, cut, put_back_an_epoch, swap_the_seed])
def test_wrong_weights_give_no_outputs_and_are_trained_again(store, harm):
    ledger = meet(store, FINAL)
    weights = {name: tensor.clone() for name, tensor in load_file(store.path(FINAL.training)).items()}
    expected = outputs(store)
    harm(store)
    assert not store.holds(FINAL.training, 2)
    with pytest.raises(InputError, match=FINAL.training):
        outputs(store)
    meet(store, AGAIN, ledger=ledger)
    assert store.holds(FINAL.training, 2)
    torch.testing.assert_close(load_file(store.path(FINAL.training)), weights, rtol=0, atol=0)
    assert outputs(store) == expected


def test_weights_belong_to_their_data(store):
    meet(store, FINAL)
    assert not replace(store, data="other").holds(FINAL.training, 2)


def test_asking_again_for_the_training_that_has_just_ended_adds_no_epoch(store):
    assert len(meet(store, FINAL, AGAIN).epochs(FINAL.training)) == 2
    assert store.holds(FINAL.training, 2)


def test_a_full_disk_stops_a_request_for_weights_and_no_other(store, monkeypatch):
    def fail(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    ledger = meet(store, replace(FINAL, until=1))
    monkeypatch.setattr(job, "save_checkpoint", fail)
    meet(store, FINAL, ledger=ledger)
    assert store.holds(FINAL.training, 1) and not store.holds(FINAL.training, 2)
    with pytest.raises(InputError, match="No space left"):
        meet(store, AGAIN, ledger=ledger)


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660)])
def test_weights_follow_the_umask(store, umask, mode):
    before = os.umask(umask)
    try:
        meet(store, FINAL)
    finally:
        os.umask(before)
    assert store.path(FINAL.training).stat().st_mode & 0o777 == mode


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("CIDEr", "cider"),
        ("CIDEr on ground-truth boxes", "cider"),
        ("word error rate", "word_error_rate"),
        ("Top-5 accuracy (macro)", "top_5_accuracy"),
    ],
)
def test_a_metric_names_its_field(name, key):
    assert Metric(name, True, "images").key == key

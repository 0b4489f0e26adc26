"""A fault of the machine is not the candidate's. None of this needs Ray or a GPU."""

import shutil
from types import SimpleNamespace
from unittest.mock import Mock

import joblib
import pytest
import torch

from nas_altcalc import InputError, check, results, search
from nas_altcalc.executors import job
from nas_altcalc.executors.hardware import usable_cpus
from nas_altcalc.executors.ray import access
from nas_altcalc.executors.ray.tune import ASIDE_SECONDS, Quarantine
from nas_altcalc.executors.ray.worker import Allotment, Worker
from nas_altcalc.runs.folder import CheckpointStore
from nas_altcalc.tasks import open_task
from nas_altcalc.training.trainer import Trainer
from tests.support import ROOT, tiny

SPACE = tiny(
    training={"dropout": [0.1, 0.2, 0.3, 0.4]}, search={"pruner": "none"}, resources={"executor": "in_process"}
)
OUT_OF_MEMORY = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity")
CUDA_ERROR = RuntimeError("CUDA error: uncorrectable ECC error encountered\nFor debugging consider")


def states(run):
    return [row["state"] for row in results(run)]


@pytest.mark.parametrize("error", [OUT_OF_MEMORY, CUDA_ERROR, OSError(5, "Input/output error")], ids=repr)
def test_a_device_that_trains_nothing_uses_no_budget(error, tmp_path, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(Trainer, "__init__", Mock(side_effect=error))
        with pytest.raises(InputError, match=r"cannot train.*(out of memory|ECC|Input/output)"):
            search(SPACE, tmp_path)
    assert set(states(tmp_path)) == {"WAITING"}
    assert states(search(SPACE, tmp_path, trials=2))[:2] == ["COMPLETE"] * 2


@pytest.mark.parametrize(("free", "share", "is_full"), [(70, 1, False), (10, 1, True), (15, 0.25, False)])
def test_a_gpu_is_full_when_others_hold_the_trials_share(free, share, is_full, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free * 2**30, 80 * 2**30))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 0)
    monkeypatch.setattr(job, "check_device", lambda *_: None)
    fault = job.diagnose(job.failure_from(OUT_OF_MEMORY), open_task("demo"), torch.device("cuda"), share)
    assert bool(fault) == is_full


class TestQuarantine:
    @pytest.fixture(autouse=True)
    def _begin(self):
        self.now, self.notices = 0, []
        self.quarantine = Quarantine(self.notices.append, lambda: self.now)

    def fails_on(self, gpu, gpus):
        """Each GPU has one worker, of the same name."""
        self.quarantine.suspect(gpu, gpu, "Out of memory.", "training", gpus)

    def test_a_training_that_runs_elsewhere_convicts_the_device_for_a_while(self):
        self.fails_on("a", gpus=2)
        self.quarantine.on_epoch("training", "b")
        assert self.quarantine.holds("a")
        assert self.notices[0].startswith("a is set aside")
        self.now = ASIDE_SECONDS
        assert not self.quarantine.holds("a")

    def test_a_candidate_that_fails_everywhere_frees_its_gpus(self):
        for gpu in "ab":
            self.fails_on(gpu, gpus=8)
            assert self.quarantine.holds(gpu)
        self.quarantine.acquit("training")
        assert not (self.quarantine.holds("a") or self.quarantine.holds("b") or self.notices)

    def test_the_last_gpu_is_left_for_the_retry(self):
        for gpu in "ab":
            self.fails_on(gpu, gpus=2)
        assert self.quarantine.holds("a") and not self.quarantine.holds("b")

    def test_only_proven_faults_block_a_search(self):
        self.fails_on("a", gpus=2)
        self.quarantine.set_aside("b", "b", "Full.")
        assert self.quarantine.blockage(slots=2) is None
        assert not self.quarantine.holds("a")
        self.quarantine.set_aside("a", "a", "Gone.")
        assert self.quarantine.blockage(slots=2) == "b cannot train. Full.\na cannot train. Gone."


@pytest.fixture
def old_driver(monkeypatch):
    """NVML counts the GPU, and CUDA refuses to start."""
    refusal = Mock(side_effect=RuntimeError("The NVIDIA driver on your system is too old (found version 11040)."))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "init", refusal)
    monkeypatch.setattr(torch.cuda, "_lazy_init", refusal)


@pytest.mark.parametrize("gpus", [0, "auto"])
def test_an_old_driver_does_not_stop_a_search_that_needs_no_gpu(gpus, old_driver, tmp_path, caplog):
    assert states(search(SPACE, tmp_path, trials=1, overrides={"resources.gpus_per_trial": gpus})) == ["COMPLETE"]
    assert ("too old" in caplog.text) == (gpus == "auto")


@pytest.mark.parametrize("executor", ["ray", "in_process"])
def test_an_old_driver_is_named_to_a_search_that_needs_a_gpu(executor, old_driver, tmp_path):
    with pytest.raises(InputError, match="too old"):
        search(SPACE | {"resources": {"gpus_per_trial": 1, "executor": executor}}, tmp_path)


def test_a_clusters_worker_with_an_old_driver_is_unfit(old_driver):
    assert "too old" in Worker._prepare(SimpleNamespace(allotment=Allotment(None, cpus=1, gpus=1))).reason


def test_a_second_gpu_for_a_trial_is_refused_before_a_run_is_made(tmp_path):
    space = SPACE | {"resources": {"gpus_per_trial": 2}}
    for command in (check, lambda space: search(space, tmp_path / "run")):
        with pytest.raises(InputError, match="A trial trains on one GPU"):
            command(space)
    assert not (tmp_path / "run" / "run.json").exists()


@pytest.mark.parametrize("sizes", [{}, {"vocab_size": 9488, "feature_size": 2048}])
def test_check_warns_of_a_model_that_cannot_fit(sizes, caplog):
    space = {"data": "demo", "architecture": {"channels": 3, "hidden_size": [128, 16384]}}
    check({"data": "demo"}, **sizes)
    check(space | {"search": {"constraints": {"max_parameters": 10**7}}}, **sizes)
    assert "training it needs over" not in caplog.text
    assert check(space, **sizes).models == 2
    assert "training it needs over" in caplog.text


@pytest.mark.parametrize(("allocated", "cpus"), [("", 4), ("2", 2), ("16", 4), ("2(x3)", 4)])
def test_the_slurm_allocation_also_limits_the_cpus(allocated, cpus, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 4)  # which heeds the affinity and a container's quota
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", allocated)
    assert usable_cpus() == cpus


def test_a_node_with_other_code_under_the_same_version_is_refused(tmp_path, monkeypatch):
    wanted = access.Access.to(task := open_task("demo"), CheckpointStore(tmp_path / "checkpoints", task.digest))
    assert wanted.open_data().digest == task.digest
    copy = shutil.copytree(ROOT / "nas_altcalc", tmp_path / "nas_altcalc", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(access, "__file__", str(copy / "executors/ray/access.py"))
    monkeypatch.setattr(access, "release_of_code", access.release_of_code.__wrapped__)
    wanted.open_data()
    (copy / "nn/step.py").write_text("")
    with pytest.raises(InputError, match=r"It has nas-altcalc .* \(source \w+\), and the search has"):
        wanted.open_data()

import json

import pytest
import torch

from nas_altcalc import InputError, doctor
from nas_altcalc.commands.doctor import fast_paths, node
from nas_altcalc.executors.ray.access import Access
from nas_altcalc.files import claiming
from nas_altcalc.nn.tuned.backend import TunedBackend
from nas_altcalc.runs.checkpoint_store import CheckpointStore
from nas_altcalc.tasks import open_task
from tests.support import run_command


def statuses(findings):
    return {finding.topic: finding.status for finding in findings}


def test_a_fast_path_with_a_small_error_in_its_gradient_is_found(monkeypatch):
    sizes = {"hidden_size": 8, "embedding_size": 8, "attention_size": 4}
    monkeypatch.setitem(fast_paths._MODEL, "architecture", fast_paths._MODEL["architecture"] | sizes)
    monkeypatch.setitem(fast_paths._EPOCH, "cpu", {"steps_per_epoch": 1, "batch_size": 2})
    monkeypatch.setitem(fast_paths.PATHS, "cpu", fast_paths.PATHS["cpu"][:1])
    assert statuses(fast_paths.try_fast_paths(torch.device("cpu")))["tuned step"] == "ok"

    def affine(self, *arguments, sound=TunedBackend.affine):
        result = sound(self, *arguments)
        return 1.02 * result - 0.02 * result.detach()

    monkeypatch.setattr(TunedBackend, "affine", affine)
    broken, fastest = fast_paths.try_fast_paths(torch.device("cpu"))
    assert (broken.status, fastest.text[:10]) == ("fail", "plain step")
    assert "training.backend: plain" in broken.text


def test_a_node_is_held_to_the_drivers_versions_folder_and_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(node, "try_fast_paths", lambda _: [])
    monkeypatch.setattr(node, "local_gpus", lambda: 0)
    access = Access.to(open_task("demo"), CheckpointStore(tmp_path / "checkpoints", open_task("demo").digest))
    with claiming(tmp_path, "doctor"):
        assert set(statuses(node.examine(access, node.versions(), joined=True)).values()) == {"ok"}

    monkeypatch.setattr(node, "cuda_problem", lambda: "The driver is too old.")
    found = statuses(node.examine(access, node.versions() | {"torch": "0.1"}, joined=True))
    assert (found["versions"], found["GPU"], found["locks"]) == ("warn", "fail", "warn")

    access.marker.unlink()  # as on a node with a folder of its own at that path
    assert statuses(node.examine(access, node.versions(), joined=False))["folder"] == "warn"


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="absent is not a folder"):
        doctor(folder=tmp_path / "absent")


@pytest.mark.slow
def test_this_machine_is_ready_and_nothing_is_left_behind(tmp_path):
    answer = json.loads(run_command("doctor", "--json", cwd=tmp_path).stdout)
    [findings] = answer["nodes"].values()
    assert answer["ready"]
    assert {"versions", "locks", "tuned step", "fastest"} <= {finding["topic"] for finding in findings}
    assert not list(tmp_path.iterdir())

import json
from collections import Counter
from unittest.mock import Mock

import pytest

from nas_altcalc import InputError, doctor
from nas_altcalc.commands import doctor as command
from nas_altcalc.executors.dispatch import Dispatcher
from nas_altcalc.executors.ray.access import Access
from nas_altcalc.files.writing import claiming
from nas_altcalc.nn.tuned.backend import TunedBackend
from nas_altcalc.runs import open_run
from nas_altcalc.runs.folder import CheckpointStore
from nas_altcalc.tasks import open_task
from tests.support import run_command


def statuses(findings):
    return {finding.topic: finding.status for finding in findings}


def tried(folder, **overrides):
    quick = {"resources.executor": "in_process", "resources.stack": 4, "training.steps_per_epoch": 5}
    return command.try_a_search(folder, None, quick | {"training.learning_rate": 0.01} | overrides)


def test_the_tiny_search_has_stacks_and_a_verdict(tmp_path):
    assert statuses(tried(tmp_path)[:3]) == {"search": "ok", "losses": "ok", "verdict": "ok"}
    run = open_run(tmp_path)
    starts = Counter(epoch.started for history in run.ledger.histories().values() for epoch in history)
    assert max(starts.values()) > 1 and run.ledger.tests


def test_a_search_that_crashes_is_a_finding(tmp_path, monkeypatch):
    monkeypatch.setattr(Dispatcher, "assign", Mock(side_effect=KeyError("a mistake in the driver")))
    [finding] = tried(tmp_path)
    assert finding.status == "fail" and "a mistake in the driver" in finding.text
    assert not command.Diagnosis({}, [finding]).ready


def test_a_fast_path_with_a_wrong_gradient_is_found(tmp_path, monkeypatch):
    def word_losses(self, *arguments, sound=TunedBackend.word_losses):
        losses = sound(self, *arguments)
        return 2 * losses.detach() - losses

    monkeypatch.setattr(TunedBackend, "word_losses", word_losses)
    monkeypatch.setattr(command, "confirm", Mock())
    _, losses, *_ = tried(tmp_path, **{"resources.stack": 1})
    assert losses.status == "fail" and "training.backend: plain" in losses.text


def test_a_node_is_held_to_the_drivers_versions_folder_and_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "local_gpus", lambda: 0)
    access = Access.to(open_task("demo"), CheckpointStore(tmp_path / "checkpoints", open_task("demo").digest))
    with claiming(tmp_path, "doctor"):
        assert set(statuses(command.examine(access, command.versions(), joined=True)).values()) == {"ok"}

    monkeypatch.setattr(command, "cuda_problem", lambda: "The driver is too old.")
    found = statuses(command.examine(access, command.versions() | {"torch": "0.1"}, joined=True))
    assert (found["versions"], found["GPU"], found["locks"]) == ("warn", "fail", "warn")

    access.marker.unlink()  # as on a node with a folder of its own at that path
    assert statuses(command.examine(access, command.versions(), joined=False))["folder"] == "warn"


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="absent is not a folder"):
        doctor(folder=tmp_path / "absent")


@pytest.mark.slow
def test_this_machine_is_ready_and_nothing_is_left_behind(tmp_path):
    answer = json.loads(run_command("doctor", "--json", cwd=tmp_path).stdout)
    [findings] = answer["nodes"].values()
    assert answer["ready"]
    assert {"versions", "locks", "search", "verdict"} <= {finding["topic"] for finding in findings + answer["search"]}
    assert not list(tmp_path.iterdir())

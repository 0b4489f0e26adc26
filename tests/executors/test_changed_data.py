"""Nothing that was trained or scored on changed data is kept."""

import os
import shutil

import numpy as np
import pytest

from nas_altcalc import InputError, results, search
from nas_altcalc.tasks import open_task
from nas_altcalc.training.trainer import Trainer
from tests.pretend import small_data
from tests.support import tiny


@pytest.fixture
def files(tmp_path):
    return small_data(tmp_path / "data.h5"), small_data(tmp_path / "other.h5", seed=1)


def losses(run):
    return {(row["number"], row["epoch"]): row["val_loss"] for row in results(run, epochs=True)}


@pytest.mark.parametrize("diverges", [False, True])
@pytest.mark.parametrize("stack", [1, 2])
def test_a_file_that_is_overwritten_stops_the_search_and_leaves_no_trace(files, tmp_path, monkeypatch, stack, diverges):
    data, other = files
    settings = {"trials": 2, "sampler": "grid", "pruner": "none", "baselines": []}
    resources = {"executor": "in_process", "stack": stack}
    space = tiny(data=str(data), training={"learning_rate": [0.01, 0.02]}, search=settings, resources=resources)
    expected, original = losses(search(space, tmp_path / "undisturbed")), data.read_bytes()
    next_examples = Trainer.next_examples

    def overwriting(trainer):
        if trainer.history:
            shutil.copyfile(other, data)
            if diverges:
                raise trainer.divergence()
        return next_examples(trainer)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="changed while it was in use"):
        patch.setattr(Trainer, "next_examples", overwriting)
        search(space, tmp_path / "run")
    assert {epoch for _, epoch in losses(tmp_path / "run")} == {1}
    data.write_bytes(original)
    assert losses(search(space, tmp_path / "run")) == pytest.approx(expected)


def score(task):
    return task.scores("test", np.arange(2), ["a dog", "a dog"])


def test_a_writer_that_puts_the_time_back_is_noticed(files):
    data, other = files
    task, before = open_task(data), data.stat()
    score(task)
    shutil.copyfile(other, data)
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(InputError, match="changed while it was in use"):
        score(task)


def test_a_new_mode_a_link_and_a_new_file_of_that_name_change_nothing(files):
    data, other = files
    expected = score(task := open_task(data))
    for change in (lambda: data.chmod(0o400), lambda: os.link(data, f"{data}.link"), lambda: other.replace(data)):
        change()
        assert score(task).tolist() == expected.tolist()

"""`train` in several processes, with gloo. torchrun listens on every interface, so it gets a network of its own."""

import csv
import json
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from nas_altcalc import train
from tests.support import tiny

LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]

pytestmark = pytest.mark.slow


def launched(processes, *arguments):
    if subprocess.run(["env", *LOOPBACK_ONLY, "true"], capture_output=True).returncode:
        pytest.skip("needs `unshare`, `ip` and user namespaces")
    launch = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={processes}"]
    command = [*LOOPBACK_ONLY, *launch, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert done.returncode == 0, done.stderr
    return done.stdout


def torchrun(processes, config, out):
    (path := out.with_suffix(".yaml")).write_text(json.dumps(config))
    printed = launched(processes, "-m", "nas_altcalc", "train", path, "--out", out, "--device", "cpu")
    assert printed.count("holds epoch") == 1
    with (out / "epochs.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("batch_size", [1, 5])  # one leaves a process without an example
def test_two_processes_go_on_from_one_and_end_where_it_does(batch_size, tmp_path):
    def config(epochs):
        return tiny(training={"epochs": epochs, "schedule": "step", "dropout": 0, "batch_size": batch_size})

    expected = train(config(3), tmp_path / "one", device="cpu").epochs
    train(config(1), tmp_path / "two", device="cpu")
    epochs = torchrun(2, config(3), tmp_path / "two")
    for column, field in {"train_loss": "train_loss", "val_loss": "val_loss", "cider": "score"}.items():
        values = [getattr(epoch, field) for epoch in expected]
        assert [float(row[column]) for row in epochs] == pytest.approx(values, rel=1e-4)
    states = (load_file(tmp_path / name / "checkpoint.safetensors") for name in ("one", "two"))
    torch.testing.assert_close(*states, rtol=1e-3, atol=1e-5)


def test_two_processes_train_both_stages(tmp_path):
    epochs = torchrun(2, tiny(training={"epochs": 1, "self_critical": True}), tmp_path / "model")
    assert [bool(row["reward"]) for row in epochs] == [False, True]
    assert (tmp_path / "model" / "before-self-critical" / "weights.safetensors").exists()


THREADS = """
from pathlib import Path
import torch
from nas_altcalc.training.parallel import process_group

def report():
    print(any("gloo" in name.read_text() for name in Path("/proc/self/task").glob("*/comm")))

with process_group("cpu"):
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    report()
report()
"""


def test_no_thread_of_the_group_is_left_to_abort_the_exit(tmp_path):
    (script := tmp_path / "threads.py").write_text(THREADS)
    assert launched(1, script).split() == ["True", "False"]

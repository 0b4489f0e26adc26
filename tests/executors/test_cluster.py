"""Searches that join a real Ray cluster on loopback. Its GPUs are logical: Ray hands them out, and none exists."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
import yaml
from safetensors import safe_open

from nas_altcalc.executors.ray.embedded import environment, guarded
from nas_altcalc.runs import open_run
from tests.executors.live import LiveSearch, faulty, trials_in
from tests.pretend import small_data
from tests.support import COMMAND, run_command, tiny

pytestmark = pytest.mark.slow

HAS_JOB_SERVER = bool(find_spec("aiohttp_cors"))  # it comes with ray[default]


@pytest.fixture(scope="module")
def cluster():
    """Only a head that takes no trials. Each test adds its own nodes."""
    with guarded() as home, environment({"RAY_TMPDIR": str(home), "CUDA_VISIBLE_DEVICES": "0,1,2"}):
        from ray.cluster_utils import Cluster

        head = {"num_cpus": 0, "num_gpus": 0, "include_dashboard": HAS_JOB_SERVER}
        head["dashboard_agent_listen_port"] = 0  # any other Ray on this machine holds the usual one
        cluster = Cluster(initialize_head=True, head_node_args=head | {"dashboard_host": "127.0.0.1"})
        try:
            yield cluster
        finally:
            cluster.shutdown()


@pytest.fixture
def add_node(cluster, tmp_path):
    def add(cpus=1, gpus=0, through=""):
        """`through` is a command that runs the node in surroundings of its own."""
        from ray._private import services

        (raylet := tmp_path / "raylet").unlink(missing_ok=True)
        raylet.write_text(f'#!/bin/sh\nexec {through} {shlex.quote(services.RAYLET_EXECUTABLE)} "$@"\n')
        raylet.chmod(0o755)
        with patch.object(services, "RAYLET_EXECUTABLE", str(raylet)):
            return cluster.add_node(num_cpus=cpus, num_gpus=gpus)

    yield add
    for node in list(cluster.worker_nodes):
        cluster.remove_node(node)


@pytest.fixture
def searching(cluster, tmp_path):
    @contextmanager
    def start(space, *flags, out=tmp_path / "run"):
        (tmp_path / "space.yaml").write_text(yaml.safe_dump(space))
        with LiveSearch(tmp_path / "space.yaml", "--out", out, "--address", cluster.address, *flags) as search:
            yield search

    return start


def first_epoch_in_checkpoint(run, number):
    with safe_open(open_run(run).checkpoints.path(trials_in(run)[number].candidate.training(0)), "pt") as file:
        return json.loads(file.metadata()["nas_altcalc"])["history"][0]


def test_trials_share_nodes_and_gpus_and_outlive_a_worker_and_a_node(cluster, add_node, searching, tmp_path):
    large, small = add_node(cpus=3, gpus=2), add_node(cpus=1, gpus=1)
    run = tmp_path / "run"
    space = tiny(
        training={"epochs": 10**6, "steps_per_epoch": 50, "dropout": {"low": 0, "high": 0.5}},
        search={"trials": 4, "pruner": "none", "baselines": []},  # whose last tuning would wait for the others
        resources={"gpus_per_trial": 0.5, "stack": 1},
    )

    def all_training():
        trials = trials_in(run).values()
        return sum(bool(trial.epochs) for trial in trials) == 4 and list(trials)

    def goes_on_elsewhere(trial):
        reached = len(trials_in(run)[trial.number].epochs)
        search.until(lambda: trials_in(run)[trial.number].details.process != trial.details.process)
        search.until(lambda: len(trials_in(run)[trial.number].epochs) > reached + 1)
        # An epoch that was trained again would not have taken the very same time.
        return first_epoch_in_checkpoint(run, trial.number)["seconds"] == trial.epochs[0][0].seconds

    with searching(space) as search:
        trials = search.until(all_training)
        on = {node: [t for t in trials if t.details.node.endswith(node.node_id[:6])] for node in (large, small)}
        assert sorted(Counter(trial.details.gpus for trial in on[large]).items()) in (
            [("0", 2), ("1", 1)],
            [("0", 1), ("1", 2)],
        )
        assert [trial.details.gpus for trial in on[small]] == ["0"]

        os.kill(on[large][0].details.process, signal.SIGKILL)
        cluster.remove_node(small, allow_graceful=False)
        add_node(cpus=1, gpus=1)
        assert goes_on_elsewhere(on[large][0])
        assert goes_on_elsewhere(on[small][0])

        search.send(signal.SIGTERM)
        assert "will be retried. Its worker died." in search.ends(143)
    assert [trial.state for trial in trials_in(run).values()] == ["WAITING"] * 4
    search.until(lambda: not any(psutil.pid_exists(trial.details.process) for trial in trials_in(run).values()))


def test_a_trial_fails_only_once_its_worker_has_died_three_times(add_node, searching, tmp_path):
    raylet = psutil.Process(add_node().all_processes["raylet"][0].process.pid)
    killed = set()

    def kill_workers_until_the_end():
        for process in raylet.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if "ray::Worker.train" in process.cmdline():
                    process.kill()
                    killed.add(process.pid)
        return search.process.poll() is not None

    with searching(tiny(training={"steps_per_epoch": 10**6})) as search:
        search.until(kill_workers_until_the_end)
        output = search.ends(2)
    assert "No trial has finished. Its worker died." in output and "was tried 3 times" in output
    assert len(killed) == 3
    assert [trial.state for trial in trials_in(tmp_path / "run").values()] == ["FAIL"]


def test_a_worker_that_dies_between_two_trials_fails_neither(add_node, searching, tmp_path):
    add_node()
    run = tmp_path / "run"
    space = tiny(training={"steps_per_epoch": 200, "dropout": [0.1, 0.2]}, search={"pruner": "none"})

    def in_its_last_epoch():
        trial = trials_in(run).get(0)
        return trial and len(trial.epochs) == 1 and psutil.Process(trial.details.process)

    with searching(space) as search:
        worker = search.until(in_its_last_epoch)
        with search.frozen_when(lambda: "ray::Worker.train" in worker.cmdline()):
            search.until(lambda: "ray::Worker.train" not in worker.cmdline())
            time.sleep(1)  # lets its last report leave; the test holds without, but would only show a retry
            worker.kill()
        assert "will be retried. Its worker died." in search.ends()
    assert [trial.state for trial in trials_in(run).values()] == ["COMPLETE"] * 2


def test_bad_gpus_are_set_aside_and_use_no_budget(add_node, searching, tmp_path):
    broken = f"env {shlex.join(f'{name}={value}' for name, value in faulty('bad gpus').items())}"
    space = tiny(
        architecture={"hidden_size": 12},
        training={"dropout": {"low": 0, "high": 0.5}},
        search={"trials": 8, "sampler": "random", "pruner": "none"},
        resources={"gpus_per_trial": 1, "stack": 1},
    )
    add_node(gpus=1, through=broken)
    with searching(space) as search:
        assert "cannot train. Even a tiny model fails there, with RuntimeError: CUDA error" in search.ends(2)
    assert {trial.state for trial in trials_in(tmp_path / "run").values()} == {"WAITING"}

    add_node(cpus=3, gpus=3, through=broken)
    with searching(space) as search:
        assert "is set aside" in search.ends()
    assert [(trial.state, trial.details.gpus) for trial in trials_in(tmp_path / "run").values()] == [
        ("COMPLETE", "2")
    ] * 8


def test_nan_and_out_of_memory_fail_their_trials_only_and_no_password_gets_out(
    cluster, add_node, searching, postgres, tmp_path
):
    add_node(through=f"prlimit --data={3 * 2**30}")  # one matrix of the large model is 4 GiB
    space = tiny(
        architecture={"hidden_size": [8, 16384]},
        training={"learning_rate": [1e-3, 1e30]},
        search={"sampler": "grid", "storage": postgres.url},
    )
    with searching(space) as search:
        output = search.ends()
    run = tmp_path / "run"
    rows = json.loads(run_command("results", run, "--json", env=os.environ | {"PGPASSWORD": postgres.password}).stdout)
    outcomes = Counter((row["state"], (row["failure"] or "")[:20]) for row in rows)
    assert outcomes == {("COMPLETE", ""): 1, ("FAIL", "The loss became NaN "): 1, ("FAIL", "It ran out of memory"): 2}

    assert "s3cret" not in output + run_command("export", run).stdout
    for folder in (run, Path(cluster.head_node.get_logs_dir_path())):
        assert not [path for path in folder.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]


def test_an_autoscaler_sees_the_demand_of_several_trials(cluster, searching):
    import ray

    space = tiny(training={"dropout": {"low": 0, "high": 0.5}}, search={"sampler": "random"})
    ray.init(cluster.address)
    try:
        with searching(space, "--wait") as search:
            search.until(lambda: sum(g["state"] == "PENDING" for g in ray.util.placement_group_table().values()) == 8)
    finally:
        ray.shutdown()


def test_a_node_that_comes_late_and_shares_no_storage(add_node, searching, tmp_path):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a mount namespace")
    (local := tmp_path / "local").mkdir()
    space = tiny(resources={"gpus_per_trial": 1})
    with searching(space) as search:
        assert "asks for 1 CPUs and 1 GPUs, but the nodes have: 0 CPUs and 0 GPUs" in search.ends(2)

    with searching(space, "--wait", out=local / "run") as search:
        search.until(lambda: "Waiting for a node" in search.output)
        add_node(gpus=1, through=f"unshare --mount sh -c 'mount -t tmpfs none {local} && exec \"$@\"' sh")
        assert search.ends().count("a retry starts from scratch") == 1
    assert trials_in(local / "run")[0].state == "COMPLETE"
    assert not open_run(local / "run").weights(0).exists()

    with searching(space | {"data": str(small_data(local / "data.h5"))}, out=tmp_path / "other") as search:
        assert f"cannot run trials. Cannot read the data file {local}" in search.ends(2)
    assert [trial.state for trial in trials_in(tmp_path / "other").values()] == ["WAITING"]


@pytest.mark.skipif(not HAS_JOB_SERVER, reason="needs ray[default]")
def test_ray_job_submit(cluster, add_node, tmp_path):
    node = add_node()
    (project := tmp_path / "project").mkdir()
    (project / "space.yaml").write_text(yaml.safe_dump(tiny(data=small_data(project / "data.h5").name)))
    submit = [Path(sys.executable).with_name("ray"), "job", "submit", "--address", f"http://{cluster.webui_url}"]
    command = [*submit, "--working-dir", project, "--", *COMMAND, "search", "space.yaml", "--out", tmp_path / "run"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert trials_in(tmp_path / "run")[0].details.node.endswith(node.node_id[:6])

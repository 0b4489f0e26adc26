"""All that is shipped, at tiny sizes, down the way that a GPU takes: Ray's logical GPUs, stacks and graphs."""

import os
from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import yaml

from nas_altcalc import load_config, plan, search, train
from nas_altcalc.commands import doctor
from nas_altcalc.executors.hardware import local_slots
from nas_altcalc.executors.ray.access import Access
from nas_altcalc.executors.ray.nodes import Nodes
from nas_altcalc.runs import open_run
from nas_altcalc.runs.folder import CheckpointStore
from nas_altcalc.space.settings import Resources
from nas_altcalc.tasks import open_task
from nas_altcalc.training import graphs, parallel
from nas_altcalc.training.trainer import Trainer
from nas_altcalc.training.update import StackedUpdater
from tests.executors.live import faulty
from tests.manual.pages import shell_lines
from tests.support import ROOT, run_command, tiny
from tests.training.recorded_graphs import an_h100

SPACES, RECIPES = (sorted((ROOT / folder).glob("*.yaml")) for folder in ("search_spaces", "recipes"))
BRIEF = {"epochs": 2, "steps_per_epoch": 2, "batch_size": 2, "validation_images": 4, "max_words": 3}


def shrunk(path):
    """The file's settings on the demo data. It gets no key that its models would not read."""
    settings = yaml.safe_load(path.read_text()) | {"data": "demo", "format_version": 1}
    sizes = {"hidden_size": 16, "embedding_size": 8, "attention_size": 8}
    settings["architecture"] = settings.get("architecture", {}) | sizes
    settings["training"] = settings.get("training", {}) | BRIEF
    if settings["training"].get("self_critical"):
        settings["training"]["self_critical"] |= {"epochs": 1}
    if "final" in settings:
        settings["final"] = {"training": {"epochs": 3}}
    if "match_parameters" in settings.get("search", {}):
        settings["search"]["match_parameters"] = 8000
    return settings


def with_gpus(count):
    resources = f'{{"GPU": {count}, "CPU": {2 * count}}}'
    return os.environ | faulty("h100") | {"RAY_OVERRIDE_RESOURCES": resources}


def epochs_in(run):
    return [epoch for history in open_run(run).ledger.histories().values() for epoch in history]


def assert_stacked_and_graphed(run, done):
    assert not [trial.failure for trial in open_run(run).trials() if trial.failure]
    assert all(epoch.graphed for epoch in epochs_in(run))
    assert max(Counter(epoch.started for epoch in epochs_in(run)).values()) > 1
    assert "stack" not in done.stderr and "graph" not in done.stderr, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("space", [space for space in SPACES if space.stem != "flickr8k"], ids=lambda path: path.stem)
def test_every_shipped_space_is_searched(space, tmp_path):
    gpus = 2 if space.stem in ("routing", "paper") else 1
    (tmp_path / "space.yaml").write_text(yaml.safe_dump(shrunk(space)))
    done = run_command("search", "space.yaml", "--out", "run", "--trials", 10, cwd=tmp_path, env=with_gpus(gpus))
    assert_stacked_and_graphed(tmp_path / "run", done)
    assert {details.gpus for details in open_run(tmp_path / "run").ledger.details.values()} <= set("01"[:gpus])


@pytest.mark.slow
def test_the_readmes_commands_for_flickr8k_give_a_verdict_in_three_rounds_each(tmp_path):
    commands = [words[1:] for words in shell_lines(ROOT / "README.md") if "runs/flickr8k" in words]
    (tmp_path / "search_spaces").mkdir()
    (tmp_path / commands[0][1]).write_text(yaml.safe_dump(shrunk(ROOT / commands[0][1])))
    assert [command[0] for command in commands][:2] == ["search", "confirm"]
    run, trained = tmp_path / "runs/flickr8k", set()
    for command in commands:
        fewer = ["--trials", 9] if command[0] == "search" else []
        done = run_command(*command, *fewer, cwd=tmp_path, env=with_gpus(1))
        assert_stacked_and_graphed(run, done)
        new = {epoch.started for epoch in epochs_in(run)} - trained
        trained |= new
        if command[0] == "confirm":  # finalists, tuning and the test; one at a time, they would take many more epochs
            assert 0 < len(new) <= 2 + 3 + 3 and done.stdout.startswith("Use ")


@pytest.fixture
def h100(monkeypatch):
    graphs._trust.clear()
    with an_h100(monkeypatch):
        yield


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_every_recipe_trains_with_graphs_where_it_can(recipe, h100, tmp_path, caplog):
    is_grounded = load_config(recipe).architecture.head == "grounded"
    stored = "format-1-boxes" if is_grounded else "format-3-pairs" if recipe.stem == "pronunciation" else None
    data = {"data": str(ROOT / "tests/stored" / stored / "data.h5")} if stored else {}
    first = train(shrunk(recipe) | data, tmp_path).epochs[0]
    assert first.graphed != is_grounded
    assert "graph" not in caplog.text


IN_PROCESS = tiny(training={"dropout": [0.0, 0.1], "max_words": 3}, resources={"executor": "in_process"})


@pytest.mark.parametrize(("visible", "gpus", "recorded"), [("", "auto", "0"), ("5,2", "auto", "5"), ("5", 0, "")])
def test_a_search_in_process_records_its_gpu(visible, gpus, recorded, h100, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    run = open_run(search(IN_PROCESS, tmp_path, overrides={"resources.gpus_per_trial": gpus}))
    found = {(details.gpus, details.gpu_bytes) for details in run.ledger.details.values()}
    assert found == {(recorded, 10**9 if gpus else 0)}


@pytest.mark.parametrize(("gpus_per_trial", "workers", "gpus"), [("auto", 8, 8), (0.5, 10, 5)])
def test_no_gpu_is_left_idle_unless_the_space_asks_for_shares(gpus_per_trial, workers, gpus, monkeypatch, tmp_path):
    monkeypatch.setattr("ray.nodes", lambda: [{"Alive": True, "Resources": {"CPU": 40, "GPU": 8}}])
    nodes, notices = Nodes(Resources(cpus_per_trial=4, gpus_per_trial=gpus_per_trial), tmp_path), []
    nodes.require_room(notices.append, joined=True)
    assert (nodes.slots(), nodes.gpus(), len(notices)) == (workers, gpus, gpus < 8)


def test_plan_and_doctor_see_the_gpu(h100, tmp_path):
    assert plan(IN_PROCESS).facts()["GPU"] == "0.9 GiB for each trial"
    assert local_slots(Resources(cpus_per_trial=0.01, gpus_per_trial=0.25)) == 4
    access = Access.to(open_task("demo"), CheckpointStore(tmp_path / "checkpoints", ""))
    findings = doctor.examine(access, doctor.versions(), joined=False)
    assert ("ok", "GPU 0", "H100, with 74 of 75 GiB free.") in findings


def test_doctor_fails_a_node_whose_gpus_train_nothing(h100, tmp_path, monkeypatch):
    monkeypatch.setattr(Trainer, "run_epoch", Mock(side_effect=RuntimeError("CUDA error: no kernel image")))
    access = Access.to(open_task("demo"), CheckpointStore(tmp_path / "checkpoints", ""))
    statuses = {finding.topic: finding.status for finding in doctor.examine(access, doctor.versions(), joined=False)}
    assert (statuses["GPU 0"], statuses["GPU"]) == ("warn", "fail")


def test_under_torchrun_each_process_takes_the_gpu_of_its_rank(h100, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setattr(torch.cuda, "set_device", chosen := Mock())
    monkeypatch.setattr(parallel, "distributed", distributed := Mock())
    with parallel.process_group("cuda") as device:
        assert device == chosen.call_args.args[0] == torch.device("cuda:0")
    assert distributed.init_process_group.call_args.args == ("nccl",)


@pytest.mark.parametrize("architecture", [{"channels": 2}, {"decoder": "transformer", "attention_heads": 2}])
def test_a_stacks_update_keeps_to_its_device_and_reads_no_value(architecture, monkeypatch):
    """Meta tensors have no values, and refuse to be mixed with the CPU's, as a GPU's do."""
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    task, config = open_task("demo"), load_config(tiny(architecture=architecture, training={"weight_decay": 0.1}))
    members = [Trainer(config, task, torch.device("meta")) for _ in range(2)]
    update = StackedUpdater(members[0].update, 2)
    update.load([member.update for member in members])
    [batch] = task.stacking.batches(update.models.template, [[np.arange(4)] * 2], few_shapes=True)
    keys = torch.zeros(2, dtype=torch.int64, device="meta")
    losses = update(batch, keys, update.schedule(np.ones((1, 2)))[0])
    assert (losses.shape, losses.device.type) == ((2,), "meta")

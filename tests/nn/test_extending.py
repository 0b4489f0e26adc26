"""A user's own cell or merge: registering it, its identity, and the helpers that check it."""

import json
import math
import sys

import pytest
import torch
import yaml
from torch import nn

import nas_altcalc
from nas_altcalc import (
    InputError,
    build_model,
    check,
    check_cell,
    check_merge,
    confirm,
    describe,
    evaluate,
    export,
    load_config,
    results,
    search,
    train,
)
from nas_altcalc.nn import cells, merges
from nas_altcalc.routing import fingerprint, registry
from tests.nn.any_routing import small_batch, small_model
from tests.nn.own_code import EXAMPLE, EXAMPLE_SPACE, EXAMPLE_TEST, OWN
from tests.nn.own_code import run_source as run_source
from tests.support import run_command, tiny

SIZES = {"vocab_size": 11, "feature_size": 7}


def test_the_documented_example_is_checked_counted_and_described(run_source, tmp_path):
    run_source(EXAMPLE + EXAMPLE_TEST).test_mine()
    (tmp_path / "space.yaml").write_text(EXAMPLE_SPACE)
    assert check(tmp_path / "space.yaml").models == 4
    described = describe(OWN, **SIZES)
    assert described.parameters == sum(weight.numel() for weight in build_model(OWN, **SIZES).parameters())
    assert described.cell_growth == 2
    assert any("with one gate z" in line for line in described.definitions)
    run_source(EXAMPLE.replace("gain = 1", ""))
    assert describe(OWN, **SIZES).cell_growth == math.inf


def test_a_model_folder_needs_the_code_that_trained_it(run_source, tmp_path):
    run_source(EXAMPLE)
    trained = train(tiny(**OWN), tmp_path / "model")
    assert trained.epochs[1].val_loss < trained.epochs[0].val_loss
    scores = evaluate(trained.folder, metrics="cider", beam=1)

    run_source(EXAMPLE.replace("z.sigmoid()", "1 - z.sigmoid()"))
    with pytest.raises(InputError, match="made with other code for the cell `minimal_gru`"):
        evaluate(trained.folder, metrics="cider")
    with pytest.raises(InputError, match="cell, merge or decoder has been edited"):
        train(tiny(**OWN), trained.folder)
    registry._registered.clear()
    with pytest.raises(InputError, match=r"(?s)`minimal_gru` is not known.*--import.*`soft_max` is not known"):
        evaluate(trained.folder, metrics="cider")
    run_source(EXAMPLE)
    assert evaluate(trained.folder, metrics="cider", beam=1) == scores


def test_a_run_is_read_but_not_continued_after_an_edit(run_source, tmp_path):
    space, run = tiny(**OWN, search={"baselines": []}, resources={"executor": "in_process"}), tmp_path / "run"
    run_source(EXAMPLE)
    search(space, run)
    run_source(EXAMPLE.replace("z.sigmoid()", "1 - z.sigmoid()"))
    assert [row["state"] for row in results(run)] == ["COMPLETE"]
    for going_on in (lambda: search(space, run), lambda: confirm(run), lambda: export(run)):
        with pytest.raises(InputError, match="minimal_gru"):
            going_on()


@pytest.mark.slow
def test_ray_workers_are_sent_the_code(tmp_path):
    (mine := tmp_path / "mine.py").write_text(EXAMPLE)

    def trials(executor):
        settings = tiny(**OWN, search={"baselines": []}, resources={"executor": executor})
        (space := tmp_path / "space.yaml").write_text(yaml.safe_dump(settings))
        run_command("--import", mine, "search", space, "--out", tmp_path / executor)
        rows = json.loads(run_command("--import", mine, "results", tmp_path / executor, "--json").stdout)
        return [(row["state"], row["fingerprint"], row["cider"]) for row in rows]

    (on_ray,) = trials("ray")
    assert on_ray[0] == "COMPLETE"
    assert [on_ray] == trials("in_process")


WITH_HELPERS = """
import torch, nas_altcalc
RATES = {"kept": (0.5, 0.25)}
UNUSED = 1

def squash(x, scale=1):
    return [scale * each.tanh() for each in [x]][0]

class Base(nas_altcalc.Cell):
    states, slope = 1, 2

    def __init__(self, input_size, hidden_size):
        super().__init__()

    @staticmethod
    def shifted(x):
        return x + 3

def make(leak):
    class Mine(Base):
        def forward(self, x, hidden):
            "One step."
            return squash(self.shifted(hidden) * self.slope * leak) * RATES["kept"][0]
    return Mine

nas_altcalc.register("mine")(make(0.75))
"""


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ('"One step."', '"Another."  # and a comment\n', True),
        ("import torch,", "\n\nimport torch,", True),
        ("UNUSED = 1", "UNUSED = 2", True),
        ("* leak)", "/ leak)", False),
        ("tanh", "sigmoid", False),
        ("scale=1", "scale=2", False),
        ("0.5,", "0.6,", False),
        ("x + 3", "x + 4", False),
        ("1, 2", "1, 3", False),
        ("0.75", "0.7", False),
    ],
)
@pytest.mark.parametrize("typed_at_a_prompt", [False, True])
def test_the_fingerprint_follows_what_the_class_computes(run_source, old, new, same, typed_at_a_prompt):
    def fingerprint_of(source):
        exec(source, {"__name__": "__main__"}) if typed_at_a_prompt else run_source(source)
        return fingerprint(load_config({"architecture": {"cell": "mine"}}))

    assert old in WITH_HELPERS
    assert (fingerprint_of(WITH_HELPERS) == fingerprint_of(WITH_HELPERS.replace(old, new))) == same


def install(folder, package, entry_points, source):
    (info := folder / f"{package}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {package}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(entry_points)
    (folder / f"{package}.py").write_text(source)


def test_only_an_installed_entry_point_that_is_named_is_imported(run_source, tmp_path, monkeypatch):
    undecorated = EXAMPLE.replace("@nas_altcalc.register", "# ")
    points = "[nas_altcalc.cells]\nminimal_gru = {0}:MinimalGRU\n[nas_altcalc.merges]\nsoft_max = {0}:SoftMax\n"
    install(tmp_path, "a_lab", points.format("a_lab"), undecorated)
    install(tmp_path, "b_lab", "[nas_altcalc.cells]\nbroken = b_lab:Broken\n", "import a_missing_library")
    (tmp_path / "loose.py").write_text(EXAMPLE)
    monkeypatch.syspath_prepend(tmp_path)

    for name in ("loose", "loose:MinimalGRU", "loose.MinimalGRU", str(tmp_path / "loose.py")):
        with pytest.raises(InputError, match="is not known"):
            load_config({"architecture": {"cell": name}})
    assert not {"a_lab", "b_lab", "loose"} & sys.modules.keys()
    assert small_model(OWN).loss(*small_batch()).isfinite()
    assert sys.modules.pop("a_lab")
    with pytest.raises(InputError, match="`b_lab:Broken`, which fails to load: ModuleNotFoundError"):
        load_config({"architecture": {"cell": "broken"}})

    install(tmp_path, "c_lab", points.format("c_lab"), undecorated)
    registry._registered.clear()
    with pytest.raises(InputError, match="installed twice"):
        load_config(OWN)


def test_the_command_line_imports_a_file(tmp_path):
    (tmp_path / "random.py").write_text(EXAMPLE)  # under a name that a library has too
    (space := tmp_path / "space.yaml").write_text(EXAMPLE_SPACE)
    assert "4 distinct models" in run_command("--import", tmp_path / "random.py", "check", space).stdout
    assert "space.yaml:5: architecture.cell" in run_command("check", space, expect=2).stderr


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (EXAMPLE.replace('"minimal_gru"', '"gru"'), "line 8.*`gru` is a built-in cell"),
        (EXAMPLE.replace('"minimal_gru"', '"My GRU"'), "cannot name a class"),
        (EXAMPLE.replace('("minimal_gru")', ""), "cannot name a class"),
        (EXAMPLE.replace("(nas_altcalc.Cell)", "(nn.Module)"), "subclass of `nas_altcalc.Cell` or"),
        (EXAMPLE.replace("states = 1", "states = 0"), "whole number from 1"),
        (EXAMPLE.replace("gain = 1", "gain = -1"), "None or a number"),
        ("def broken(:", "SyntaxError.*line 1"),
    ],
    ids=range(7),
)
def test_mistakes_in_registering_are_named(run_source, source, message):
    with pytest.raises(InputError, match=message):
        run_source(source)


def test_a_wrong_shape_is_refused_before_it_can_be_broadcast(run_source):
    run_source(EXAMPLE.replace(".sum(0)", ".sum(0)[:1]"))
    with pytest.raises(InputError, match=r"`SoftMax.forward` must return tensors of the shapes \[\[5, 6\]\]"):
        small_model(OWN).loss(*small_batch())


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind, names in registry._BUILT_IN.items() for name in names]
)
def test_the_built_in_ones_pass_the_checks_and_the_random_state_is_kept(kind, name):
    before = torch.get_rng_state()
    getattr(nas_altcalc, f"check_{kind}")(registry.lookup(kind, name).module)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("built", "result", "message"),
    [
        (None, lambda self, h: (h, h), "tensors of the shapes"),
        (None, lambda self, h: h * math.inf, "run 30 steps"),
        (None, lambda self, h: h - h.mean(0), "each row alone"),
        (lambda: torch.rand(8), lambda self, h: h * self.extra, "can be saved"),
        (lambda: float(torch.ones(())), lambda self, h: h, "meta"),
        (None, lambda self, h: h.float(), "another type"),
        (lambda: nn.Linear(2, 2), lambda self, h: h, "none reaches extra.weight, extra.bias"),
        (None, lambda self, h: h if h.max() < 1e9 else -h, "vmap"),
        (None, lambda self, h: (2 + h).log(), "states of ±50"),
        (None, lambda self, h: 1.5 * h, "`gain` promises at most"),
    ],
)
def test_the_check_finds_each_fault_of_a_cell(built, result, message):
    class Faulty(cells.GRU):
        def __init__(self, *sizes):
            super().__init__(*sizes)
            self.extra = built and built()

        def forward(self, x, hidden):
            return result(self, super().forward(x, hidden))

    with pytest.raises(AssertionError, match=message):
        check_cell(Faulty)
    if message == "vmap":
        check_cell(Faulty, stackable=False)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda states: states.sum(0, keepdim=True), "tensors of the shapes"),
        (lambda states: states[0].add_(states[1]), "inputs unchanged"),
        (lambda states: states.sum(0), "`gain` promises at most 1"),
        (lambda states: states.square().mean(0).sqrt(), "±0, and so must its gradient"),
    ],
)
def test_the_check_finds_each_fault_of_a_merge(forward, message):
    with pytest.raises(AssertionError, match=message):
        check_merge(type("Faulty", (merges.Max,), {"forward": staticmethod(forward)}))

"""A grounded head from `prepare` to `caption`."""

import json

import numpy as np
import pytest

from nas_altcalc import InputError, caption, describe, evaluate, prepare, score, search, train
from nas_altcalc.tasks import open_task
from nas_altcalc.training.model_folder import ModelFolder
from tests.scenes import write_scenes
from tests.support import run_command, tiny

SETTINGS = {
    "architecture": {"head": "grounded", "hidden_size": 16, "embedding_size": 8, "attention_size": 8},
    "training": {"epochs": 1, "steps_per_epoch": 250, "batch_size": 8, "learning_rate": 2e-2, "dropout": 0},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grounded")
    scenes, classes = write_scenes(folder)
    inputs = ("--captions", scenes, "--boxes", scenes, "--classes", classes)
    run_command("prepare", *inputs, "--split", "novel", "--hold-out", "zebra=horse", "-o", folder / "data.h5")
    train(SETTINGS, folder / "model", data=folder / "data.h5")
    return folder


def test_it_learns_to_point_and_to_name_objects_that_no_caption_taught(folder):
    scores = evaluate(folder / "model", out=folder / "results.json")
    assert (scores["Pointing_precision"], scores["Pointing_recall"], scores["F1_zebra"]) == (1, 1, 1)
    assert scores.pop("boxes") == "ground truth"
    assert open_task(folder / "data.h5").metric.name == ModelFolder(folder / "model").metric_name
    assert ModelFolder(folder / "model").metric_name == "CIDEr (with ground-truth boxes)"
    rescored = score(folder / "results.json", folder / "data.h5", split="test")
    assert rescored == {name: value for name, value in scores.items() if not name.startswith("Pointing")}
    scenes = {scene["id"]: scene for scene in map(json.loads, (folder / "scenes.jsonl").read_text().splitlines())}
    written = set()
    for result in json.loads((folder / "results.json").read_text()):
        (found,) = result["objects"]
        assert {"label": found["class"], "xywh": found["bbox"]} in scenes[result["image_id"]]["boxes"]
        assert result["caption"].split()[found["position"]] == found["word"]
        written.add(found["word"])
    plurals = written - {"puppy", "cat", "horse", "zebra"}
    assert len(written - plurals) == 4 and plurals and plurals <= {"puppies", "cats", "horses", "zebras"}


def test_constraints_force_in_a_box_that_it_would_leave_out(folder):
    boxes = [{"label": "cat", "xywh": [10, 20, 80, 60]}, {"label": "hot dog", "xywh": [0, 0, 9, 9]}]
    (new := folder / "new.jsonl").write_text(json.dumps({"id": "new.jpg", "width": 200, "height": 100, "boxes": boxes}))
    (free,) = caption(folder / "model", boxes=new)
    assert [thing["class"] for thing in free["objects"]] == ["cat"]
    printed = run_command("caption", folder / "model", folder / "model", "--boxes", new, "--constrain", "unique").stdout
    name, text, *objects = printed.rstrip("\n").split("\t")
    assert (name, "hot dog" in text, len(objects)) == ("new.jpg", True, 2)
    assert "cat [10.0, 20.0, 80.0, 60.0]" in objects


def test_its_size_counts_the_classes_of_its_data(folder):
    own = describe(folder / "model" / "config.yaml")
    vocab_size = 4 + len(json.loads((folder / "model" / "model.json").read_text())["vocabulary"])
    assumed = describe(own.config, vocab_size=vocab_size, feature_size=13)
    assert assumed.parameters - own.parameters == (80 - 5) * 8


def test_it_trains_on_a_grid_with_twins_and_both_stages(folder, tmp_path):
    np.savez(tmp_path / "grid.npz", ids=range(220), features=np.random.RandomState(0).rand(220, 4, 3))
    scenes = folder / "scenes.jsonl"
    prepare(scenes, tmp_path / "data.h5", features=tmp_path / "grid.npz", boxes=scenes)
    settings = tiny(preset="ntt", training={"epochs": 1, "self_critical": "on"})
    epochs = train(settings, tmp_path / "model", data=tmp_path / "data.h5").epochs
    assert [epoch.reward is not None for epoch in epochs] == [False, True]
    options = {"constrain": "unique", "beam": 2}
    evaluate(tmp_path / "model", out=tmp_path / "results.json", **options)
    stored = json.loads((tmp_path / "results.json").read_text())[0]
    (new,) = caption(tmp_path / "model", ["180"], features=tmp_path / "grid.npz", boxes=scenes, **options)
    assert new == stored | {"image_id": "180"}
    assert new["objects"]


def test_mistakes_are_named(folder, tmp_path):
    train(tiny(), tmp_path / "plain")
    mistakes = {
        "The grounded head needs boxes": lambda: train(tiny(preset="nbt"), tmp_path / "nbt"),
        "Prepare data with --boxes": lambda: search(tiny(search={"baselines": ["ntt"]}), tmp_path / "run"),
        "has no grounded head, so": lambda: evaluate(tmp_path / "plain", constrain="all"),
        "Did you mean `unique`": lambda: evaluate(folder / "model", constrain="uniq"),
        "from 1 to 6": lambda: evaluate(folder / "model", constrain="all", max_constraints=30),
        "Give those of the images with --boxes": lambda: caption(folder / "model", ["1"]),
        "does not list the image 999": lambda: caption(folder / "model", ["999"], boxes=folder / "scenes.jsonl"),
        "their vocabularies differ": lambda: evaluate([folder / "model", tmp_path / "plain"]),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(InputError, match=message):
            mistake()

"""What a user would otherwise not notice, or could not act on."""

import json
import pickle

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from nas_altcalc import InputError, caption, evaluate, load_space, score, search, train
from nas_altcalc.cli import app
from tests.pretend import PretendExecutor
from tests.support import ROOT, tiny

MODEL = ROOT / "tests" / "stored" / "format-1" / "model"


@pytest.mark.parametrize("name", ["features.pth", "old.pth", "features.pkl", "folder/a.pth"])
def test_pickled_features_are_explained(inputs, name):
    (path := inputs.folder / name).parent.mkdir(exist_ok=True)
    if path.suffix == ".pkl":
        path.write_bytes(pickle.dumps({"a": inputs.values}))
    else:
        torch.save({"a": torch.ones(2)}, path, _use_new_zipfile_serialization=name != "old.pth")
    inputs.features = inputs.folder / name.partition("/")[0]
    with pytest.raises(InputError, match=rf"{name} was saved by torch\.save or pickle.*numpy\.savez"):
        inputs.prepare()


def test_empty_predictions_and_references_are_counted(caplog):
    score({1: "", 2: "...", 3: "a dog"}, {1: ["a cat", " "], 2: ["a cow"], 3: ["a dog"]})
    assert "Captions without a word, which are scored as they are: 2" in caplog.text
    assert "References left out because they are empty: 1 (of 1)" in caplog.text


def test_a_model_that_writes_nothing_is_remarked_on(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("nas_altcalc.tasks.captioning.caption.tokens_of", lambda *_: [[]])
    width = json.loads((MODEL / "model.json").read_text())["feature_size"]
    np.savez(features := tmp_path / "features.npz", dog=np.ones((2, width)))
    assert caption(MODEL, features=features, beam=1) == [{"image_id": "dog", "caption": ""}]
    assert "caption is empty: 1 (dog)" in caplog.text


def test_several_models_are_said_to_be_an_ensemble(caplog):
    evaluate(MODEL, beam=1, metrics="cider")
    assert "ensemble" not in caplog.text
    evaluate([MODEL, MODEL], weights=[3, 1], beam=1, metrics="cider")
    assert f"as one ensemble: {MODEL} (75%), {MODEL} (25%)" in caplog.text


@pytest.mark.parametrize("rate", [{"low": 0.1, "high": 0.5}, [0.1, 0.5]])
def test_a_choice_inside_a_fixed_list_is_explained(rate):
    with pytest.raises(InputError, match=r"`rates` is one fixed list.*list whole settings"):
        load_space({"data": "demo", "training": {"output_dropout": {"rates": [rate]}}})


def test_one_combination_is_singular(tmp_path):
    (space := tmp_path / "space.yaml").write_text("data: demo\n")
    assert "1 combination, 1 distinct model." in CliRunner().invoke(app, ["check", str(space)]).stdout


@pytest.mark.parametrize("first_epoch", [0, 0.1])
def test_a_search_on_zeros_says_so_once_after_its_first_trial(tmp_path, monkeypatch, caplog, first_epoch):
    warned = []  # before each trial

    def scored(job, epoch, seed):
        warned[job.trial :] = ["Every CIDEr so far is 0" in caplog.text]
        return first_epoch * (epoch == 1)

    monkeypatch.setattr("nas_altcalc.commands.search.choose_executor", lambda *_: PretendExecutor(scored))
    space = tiny(architecture={"channels": [1, 2, 3]}, search={"sampler": "grid", "pruner": "none"})
    search(space, tmp_path / "run")
    assert warned == [False, not first_epoch, not first_epoch]
    assert caplog.text.count("so far is 0") == (not first_epoch)


@pytest.mark.parametrize("scores", [[0.1, 0.2], [0.2, 0.1]])
def test_the_advice_on_lost_weights_can_be_followed(tmp_path, monkeypatch, scores):
    coming = iter(scores)
    monkeypatch.setattr("nas_altcalc.tasks.captioning.task.Captioning.scores", lambda *_: np.array([next(coming)]))
    train(tiny(), tmp_path)
    weights, checkpoint = tmp_path / "weights.safetensors", tmp_path / "checkpoint.safetensors"
    best = weights.read_bytes()
    weights.unlink()
    with pytest.raises(InputError, match=r"is missing.*copy checkpoint\.safetensors to that name"):
        evaluate(tmp_path)
    if scores[-1] == max(scores):
        train(tiny(), tmp_path)
        assert weights.read_bytes() == best
    else:
        with pytest.raises(InputError, match="is missing"):
            train(tiny(), tmp_path)
        weights.write_bytes(checkpoint.read_bytes())
    assert evaluate(tmp_path, beam=1, metrics="cider")["images"] == 200
    weights.unlink()
    checkpoint.unlink()
    with pytest.raises(InputError, match="Put it back, or train again into another folder"):
        evaluate(tmp_path)


def test_a_rule_named_like_a_number_needs_quotation_marks(tmp_path):
    (space := tmp_path / "space.yaml").write_text("data: demo\nrouting:\n  rules: {007: self}\n  language: 007\n")
    with pytest.raises(InputError, match=r"space\.yaml:4: .* in quotation marks"):
        load_space(space)

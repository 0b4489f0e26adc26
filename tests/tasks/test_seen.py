"""A model is never scored on what it has seen."""

import json

import pytest

from nas_altcalc import InputError, evaluate, prepare_pairs, train
from nas_altcalc.messages import collecting_notes
from tests.support import tiny
from tests.tasks.captioning.test_leaks import prepared
from tests.tasks.sequences.toy import spelled, table

BRIEFLY = tiny(training={"epochs": 1, "steps_per_epoch": 1})


def test_words_in_capitals_are_those_that_the_model_reads_them_as(tmp_path):
    rows = spelled(120)

    def data(name, test):
        for part, own in {"train": rows[:60], "val": rows[60:70], "test": test}.items():
            (tmp_path / part).write_text(table(own))
        files = {"val_pairs": tmp_path / "val", "test_pairs": tmp_path / "test"}
        prepare_pairs(tmp_path / "train", tmp_path / name, **files)
        return tmp_path / name

    model = train(BRIEFLY, tmp_path / "model", data=data("own.h5", rows[70:])).folder
    capitals = [(word.upper(), output) for word, output in rows]
    with pytest.raises(InputError, match="was trained on 30 of the 30"):
        evaluate(model, data=data("capitals.h5", capitals[:30]))
    with collecting_notes() as notes:
        scores = evaluate(model, data=data("few.h5", capitals[:2] + capitals[70:]), out=tmp_path / "out.json")
    assert scores == evaluate(model) | {"left_out": 2}
    assert any("was trained on 2 of the 52" in note for note in notes)
    assert len(json.loads((tmp_path / "out.json").read_text())) == 50


def test_a_few_images_that_leak_are_left_out(tmp_path):
    own = prepared(tmp_path / "own.h5", splits=["train"] * 20 + ["val"] * 10 + ["test"] * 30)
    model = train(BRIEFLY, tmp_path / "model", data=own).folder
    other = prepared(tmp_path / "other.h5", splits=["test"] + ["train"] * 19 + ["val"] * 10 + ["test"] * 30)
    assert evaluate(model, data=other, references_out=tmp_path / "truth.json") == evaluate(model) | {"left_out": 1}
    assert len(json.loads((tmp_path / "truth.json").read_text())["images"]) == 30

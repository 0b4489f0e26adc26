"""No training example reaches a held-out score, and no padding reaches the attention."""

import json

import numpy as np
import pytest

from nas_altcalc import InputError, caption, evaluate, prepare, prepare_pairs, train
from nas_altcalc.tasks import open_task
from nas_altcalc.tasks.captioning import caption as captioning
from nas_altcalc.tasks.captioning.store import open_dataset
from nas_altcalc.tasks.splits import draw_held_out
from tests.support import tiny
from tests.tasks.sequences.toy import spelled, table

VALUES = np.random.default_rng(0).normal(size=(60, 2, 3)).astype(np.float32)
BRIEFLY = tiny(training={"epochs": 1, "steps_per_epoch": 1, "backend": "plain"})


def prepared(path, values=VALUES, prefix="photo", splits=None, text="A dog", **options):
    names = [f"{prefix}{number}.jpg" for number in range(len(values))]
    rows = [{"image": name, "caption": text} for name in names]
    rows = [row | {"split": split} for row, split in zip(rows, splits, strict=True)] if splits else rows
    path.with_suffix(".json").write_text(json.dumps(rows))
    np.savez(path.with_suffix(".npz"), ids=names, features=values)
    prepare(path.with_suffix(".json"), path, features=path.with_suffix(".npz"), word_threshold=0, **options)
    return path


def numbers_in(path, split):
    return {int(id_[5:-4]) for id_ in open_dataset(path).split(split).ids}


def forget_examples(model):
    record = json.loads((model / "model.json").read_text())
    del record["seen"]
    (model / "model.json").write_text(json.dumps(record))


@pytest.mark.parametrize(("before", "after", "test"), [(6000, 6010, range(550, 650)), (49_000, 60_000, [5000])])
def test_added_examples_take_none_out_of_training(before, after, test):
    few, more = (draw_held_out([f"{n}" for n in range(count)], ["val", "test"], 0) for count in (before, after))
    assert {name: split for name, split in more.items() if int(name) < before}.items() <= few.items()
    assert [*more.values()].count("test") in test


@pytest.mark.parametrize("count", range(3, 25))
def test_a_tiny_set_has_every_split(count):
    for seed in range(20):
        drawn = draw_held_out([f"{n}" for n in range(count)], ["val", "test"], seed)
        assert set(drawn.values()) == {"val", "test"}
        assert len(drawn) < count


def test_prepare_keeps_its_splits_as_images_are_added(tmp_path):
    few, more = prepared(tmp_path / "few.h5", VALUES[:50]), prepared(tmp_path / "more.h5")
    assert all(numbers_in(few, split) <= numbers_in(more, split) for split in ("train", "val", "test"))


def test_copies_of_an_image_share_a_drawn_split(tmp_path):
    data = prepared(tmp_path / "data.h5", np.concatenate([VALUES, VALUES]))
    splits = [numbers_in(data, split) for split in ("train", "val", "test")]
    assert sum(map(len, splits)) == 120
    assert all(numbers == {(number + 60) % 120 for number in numbers} for numbers in splits)


def test_a_copy_of_a_held_out_image_leaves_a_given_training_split(tmp_path):
    splits = ["train", "train", "train", "val", "val", "test"]
    data = prepared(tmp_path / "data.h5", VALUES[[0, 1, 2, 1, 3, 3]], splits=splits)
    assert [numbers_in(data, split) for split in ("train", "val", "test")] == [{0, 2}, {3}, {5}]
    with pytest.raises(InputError, match="Every image of `train` has the same features"):
        prepared(tmp_path / "data.h5", VALUES[[1, 1, 3, 1, 2, 3]], splits=splits)


@pytest.fixture
def model(tmp_path):
    return train(BRIEFLY, tmp_path / "model", data=prepared(tmp_path / "data.h5")).folder


@pytest.mark.parametrize("has_record", [True, False])
def test_a_model_refuses_to_be_tested_on_what_it_has_seen(model, tmp_path, has_record):
    if not has_record:
        forget_examples(model)
    for other in (
        prepared(tmp_path / "redrawn.h5", seed=1),
        prepared(tmp_path / "renamed.h5", prefix="other", text="A cat"),
        prepared(tmp_path / "extracted-again.h5", VALUES + 1e-3, seed=1),
    ):
        with pytest.raises(InputError, match=r"was trained on \d+ of the \d+ examples in `test`"):
            evaluate(model, data=other)
    validated = numbers_in(tmp_path / "data.h5", "val")
    swapped = prepared(tmp_path / "swapped.h5", splits=["test" if n in validated else "train" for n in range(60)])
    with pytest.raises(InputError, match="had its epoch chosen on"):
        evaluate(model, data=swapped)

    only_names_alike = prepared(tmp_path / "new.h5", VALUES + 1, text="A cat", seed=1)
    assert evaluate(model, data=only_names_alike)["images"] == len(numbers_in(only_names_alike, "test"))
    assert evaluate(model, split="train")["images"] == len(numbers_in(tmp_path / "data.h5", "train"))


def test_a_model_whose_examples_are_unknown_is_not_scored_on_other_data(model, tmp_path):
    forget_examples(model)
    moved, other = (tmp_path / "data.h5").rename(tmp_path / "moved.h5"), prepared(tmp_path / "other.h5", seed=1)
    with pytest.raises(InputError, match="may have seen these"):
        evaluate(model, data=other)
    assert evaluate(model, data=moved)["images"]


def test_a_data_file_that_was_split_again_is_refused(model, tmp_path):
    prepared(tmp_path / "data.h5", seed=1)
    with pytest.raises(InputError, match="was trained on"):
        evaluate(model)
    forget_examples(model)
    with pytest.raises(InputError, match="has changed since"):
        evaluate(model)
    assert evaluate(model, data=prepared(tmp_path / "original.h5"))["images"]


def test_pairs_are_kept_apart_and_known_to_their_model(tmp_path):
    rows = spelled(60)
    for name, part in {"all": rows, "val": rows[:8], "test": rows[5:15]}.items():
        (tmp_path / name).write_text(table(part))
    prepare_pairs(
        tmp_path / "all", data := tmp_path / "data.h5", val_pairs=tmp_path / "val", test_pairs=tmp_path / "test"
    )
    held = [
        [(pair.input, *pair.references) for pair in open_task(data).pairs(name)] for name in ("train", "val", "test")
    ]
    assert held == [rows[15:], rows[:5], rows[5:15]]
    model = train(BRIEFLY, tmp_path / "model", data=data).folder
    prepare_pairs(tmp_path / "all", tmp_path / "other.h5")
    with pytest.raises(InputError, match="was trained on"):
        evaluate(model, data=tmp_path / "other.h5")


@pytest.mark.parametrize("padding", [(0, 3), (2, 1)])
def test_rows_of_zeros_are_no_regions(model, tmp_path, monkeypatch, padding):
    padded = prepared(tmp_path / "padded.h5", np.pad(VALUES, ((0, 0), padding, (0, 0))))
    assert open_dataset(padded).digest == open_dataset(tmp_path / "data.h5").digest
    regions, choose = set(), captioning.best_choices
    monkeypatch.setattr(
        captioning, "best_choices", lambda *given: regions.add(given[1].features.shape[1]) or choose(*given)
    )
    caption(model, "photo0.jpg", features=padded.with_suffix(".npz"))
    assert regions == {2}


def test_padding_of_unequal_length_is_masked_and_a_blank_image_keeps_a_region(tmp_path):
    values = VALUES[:3] * np.array([[1, 1], [1, 0], [0, 0]])[..., None]
    data = open_dataset(prepared(tmp_path / "data.h5", values, splits=["train"] * 3))
    assert data.split("train").features(range(3))[1].tolist() == [[True, True], [True, False], [True, False]]

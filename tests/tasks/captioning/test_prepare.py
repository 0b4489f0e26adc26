import json

import h5py
import numpy as np
import pytest

from nas_altcalc.messages import InputError
from nas_altcalc.seq2seq import UNKNOWN
from nas_altcalc.tasks.captioning.preparation import Prepared, prepare
from nas_altcalc.tasks.captioning.store import open_dataset


def test_a_token_file_comes_back_as_it_went_in(inputs):
    assert inputs.prepare() == Prepared({"train": 2, "val": 1, "test": 1}, 5, 11, [])
    dataset = open_dataset(inputs.out)
    train = dataset.split("train")
    assert train.ids == ["a.jpg", "b.jpg"]
    assert train.references == [["A dog runs.", "A black dog in a T-shirt."], ["A cat"]]
    assert dataset.vocabulary.decode(train.captions([0], 16)[0, 1]) == "a black dog in a t-shirt"
    features, mask = train.features([1, 0])
    np.testing.assert_array_equal(features, inputs.values[[1, 0]])
    assert mask is None
    np.testing.assert_array_equal(dataset.split("test").features([0])[0], inputs.values[[3]])


def test_vocabulary_and_scale_come_from_the_training_split_alone(inputs):
    dataset = inputs.dataset(word_threshold=1)
    assert dataset.vocabulary.words == ["a", "dog"]  # "runs" is seen a second time only in validation
    assert dataset.split("val").captions([0], 16).tolist() == [[[4, UNKNOWN, UNKNOWN]]]
    assert (inputs.values[:2] * dataset.feature_scale).std() == pytest.approx(1)


@pytest.mark.parametrize("value", [0, 0.1])
def test_constant_features_are_not_scaled(inputs, value):
    inputs.save_features(features=np.full((4, 2, 6), value))
    assert inputs.dataset().feature_scale == 1


def test_karpathy_json_keeps_its_tokens_ids_and_splits(inputs):
    sentences = [{"raw": "A T-shirt!", "tokens": ["a", "tshirt"]}]
    images = [
        {"filename": f"COCO_{id_:012}.jpg", "cocoid": id_, "split": split, "sentences": sentences}
        for id_, split in enumerate(["train", "restval", "val", "test"], start=7)
    ]
    inputs.captions.write_text(json.dumps({"images": images}))
    inputs.save_features(ids=[10, 9, 8, 7])
    inputs.lists = {}
    dataset = inputs.dataset()
    assert dataset.vocabulary.words == ["a", "tshirt"]
    assert dataset.split("train").ids == [7, 8]
    assert dataset.split("val").references == [["A T-shirt!"]]
    np.testing.assert_array_equal(dataset.split("test").features([0])[0], inputs.values[:1])

    inputs.write_list("val", "8\n")
    assert inputs.dataset().split("val").ids == [8]


@pytest.mark.parametrize(("given", "stored"), [("<f2", "<f2"), (">f2", "<f2"), ("<f8", "<f4"), ("<i4", "<f4")])
def test_features_are_stored_in_one_plain_block(inputs, given, stored):
    values = inputs.values.astype(given)
    inputs.save_features(features=values)
    features, _ = inputs.dataset().split("train").features([0, 1])
    assert features.dtype == np.float32
    np.testing.assert_array_equal(features, values[:2].astype(np.float32))
    with h5py.File(inputs.out, locking=False) as file:
        assert (file["features"].shape, file["features"].dtype, file["features"].chunks) == (
            (8, 6),
            stored,
            None,
        )


def test_one_vector_per_image_is_one_region(inputs):
    inputs.save_features(features=inputs.values[:, 0])
    np.testing.assert_array_equal(inputs.dataset().split("val").features([0])[0], inputs.values[2:3, :1])


@pytest.mark.parametrize(
    "resave",
    [
        lambda i: i.captions.write_text(i.captions.read_text(), encoding="utf-8-sig", newline="\r\n"),
        lambda i: i.captions.write_text("\n" + i.captions.read_text(), encoding="utf-16"),
        lambda i: i.save_features(ids=i.names[::-1], features=i.values[::-1]),
        lambda i: i.save_features(ids=[b"a", b"b", b"c", b"d"]),
        lambda i: i.save_features(features=np.asfortranarray(i.values)),
        lambda i: np.savez_compressed(i.features, ids=i.names, features=i.values),
    ],
    ids=["bom-crlf", "utf-16", "reordered", "byte-stems", "column-major", "compressed"],
)
def test_the_digest_ignores_how_inputs_were_saved(inputs, resave):
    digest = inputs.dataset().digest
    resave(inputs)
    assert inputs.dataset().digest == digest


@pytest.mark.parametrize(
    "change",
    [
        lambda i: i.save_features(features=np.concatenate([i.values[:3], i.values[3:] + 1])),
        lambda i: i.add_captions("d.jpg#1\tA dog\n"),
        lambda i: (i.write_list("val", "d.jpg"), i.write_list("test", "c.jpg")),
        lambda i: i.lists.update(word_threshold=1),
    ],
    ids=["features", "captions", "splits", "vocabulary"],
)
def test_the_digest_follows_the_content(inputs, change):
    digest = inputs.dataset().digest
    change(inputs)
    assert inputs.dataset().digest != digest


def test_a_line_separator_stays_inside_its_caption(inputs):
    inputs.add_captions("d.jpg#1\tОдин\u2028пёс\n")
    assert inputs.dataset().split("test").references == [["A dog", "Один\u2028пёс"]]


def test_all_that_is_left_out_is_reported(inputs):
    inputs.add_captions("e.jpg#0\tNo features\nf.jpg#0\t...\n")
    inputs.save_features(ids=[*inputs.names, "g.jpg"], features=np.ones((5, 2, 6)))
    inputs.lists.pop("test_list")
    assert inputs.prepare().notes == [
        "Captions left out because they have no words: 1 (of f.jpg).",
        "Images left out because they have no caption: 1 (f.jpg).",
        "Images left out because they have no features: 1 (e.jpg); captions lost with them: 1.",
        f"Images in {inputs.features} left out because they have no caption: 1 (g.jpg).",
        "Images left out because they are in no split: 1 (d.jpg).",
        "The `test` split is empty; --test-list fills it.",
    ]


def test_without_a_training_list_the_rest_is_for_training(inputs):
    assert inputs.dataset(train_list=None).split("train").ids == ["a.jpg", "b.jpg"]


def test_without_lists_a_seeded_split_is_made_and_reported(inputs):
    inputs.captions.write_text("".join(f"{number}.jpg#0\tA dog\n" for number in range(50)))
    inputs.save_features(ids=np.arange(50), features=np.ones((50, 1, 2)))
    inputs.lists = {}
    prepared = inputs.prepare(seed=3)
    assert prepared.images == {"train": 41, "val": 5, "test": 4}
    assert "seed 3" in prepared.notes[0]
    first, again, other = (inputs.dataset(seed=seed).split("val").ids for seed in (3, 3, 4))
    assert first == again != other


MISTAKES = {
    "Cannot read .*captions.txt": lambda i: i.captions.unlink(),
    "captions.txt holds no captions": lambda i: i.captions.write_text(""),
    "not a text file": lambda i: i.captions.write_bytes(i.values.tobytes() + bytes(4)),
    "an archive of 2 files": lambda i: i.captions.write_bytes(i.features.read_bytes()),
    "line 6: expected": lambda i: i.add_captions("a stray line"),
    "holds no captions": lambda i: i.captions.write_text("a.jpg#0\t."),
    "invalid JSON": lambda i: i.captions.write_text('{"images": [{"sentences": ['),
    "no column that is known to name the image": lambda i: i.captions.write_text('{"images": [{"sentences": []}]}'),
    "repeats images": lambda i: i.add_captions("a.png#0\tA dog"),
    "Cannot read .*features.npz": lambda i: i.features.unlink(),
    "cut off or not an .npz": lambda i: i.features.write_bytes(i.features.read_bytes()[:-40]),
    "has no `ids`": lambda i: np.savez(i.features, features=i.values),
    "`ids` is object": lambda i: i.save_features(ids=np.array(i.names, dtype=object)),
    "`features` is object": lambda i: i.save_features(features=i.values.astype(object)),
    r"shape \(0, 6\) for an image": lambda i: i.save_features(features=i.values[:, :0]),
    "4 ids but features of 3": lambda i: i.save_features(features=i.values[:3]),
    "repeats ids": lambda i: i.save_features(ids=["a", "a.jpg", "c", "d"]),
    "names a captioned image": lambda i: i.save_features(ids=[1, 2, 3, 4]),
    "image a.jpg hold NaN": lambda i: i.save_features(features=i.values * np.nan),
    "or infinity": lambda i: i.save_features(features=np.full((4, 2, 6), 1e300)),
    "line 2: `z.jpg` lacks": lambda i: i.write_list("val", "c.jpg\nz.jpg"),
    "both `train` and `val`": lambda i: i.write_list("val", "a.jpg"),
    "No image is left for training": lambda i: i.write_list("train", ""),
    "Lower --word-threshold": lambda i: i.lists.update(word_threshold=9),
    "either --features or --images": lambda i: i.lists.update(images=i.folder),
    "Add --encoder": lambda i: i.lists.update(grid=3),
    "one of this command's inputs": lambda i: i.lists.update(val_list=i.out),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_and_harms_no_earlier_file(inputs, message):
    inputs.prepare()
    earlier = inputs.out.read_bytes()
    MISTAKES[message](inputs)
    with pytest.raises(InputError, match=message):
        inputs.prepare()
    assert inputs.out.read_bytes() == earlier
    assert not list(inputs.folder.glob(".*.partial"))


def test_flickr8k_has_its_official_sizes(real_data, tmp_path):
    folder = real_data / "flickr8k"
    prepared = prepare(
        folder / "Flickr8k.token.txt",
        tmp_path / "flickr8k.h5",
        features=folder / "features.npz",
        train_list=folder / "Flickr_8k.trainImages.txt",
        val_list=folder / "Flickr_8k.devImages.txt",
        test_list=folder / "Flickr_8k.testImages.txt",
    )
    assert (prepared.images, prepared.captions) == ({"train": 6000, "val": 1000, "test": 1000}, 40_000)
    test = open_dataset(tmp_path / "flickr8k.h5").split("test")
    with np.load(folder / "features.npz") as source:
        row = source["ids"].tolist().index(test.ids[-1])
        np.testing.assert_array_equal(test.features([999])[0][0], source["features"][row])


def test_a_long_path_is_named_whole(inputs):
    inputs.captions = inputs.folder / f"{'long ' * 20}captions.txt"
    inputs.captions.write_text("")
    with pytest.raises(InputError, match=r"long captions\.txt holds no captions"):
        inputs.prepare()

"""Where a file could mean two things, the user is told."""

import json

import numpy as np
import pytest

from nas_altcalc import InputError, prepare, score
from nas_altcalc.tasks.captioning.store import open_dataset

WORDS = ["dog", "cat", "cow", "hen", "owl", "ant"]  # of 1.jpg to 6.jpg, whose `imgid` is 0 to 5


@pytest.fixture
def karpathy(tmp_path):
    images = [{"filename": f"{n + 1}.jpg", "imgid": n, "sentences": [{"raw": word}]} for n, word in enumerate(WORDS)]
    (path := tmp_path / "karpathy.json").write_text(json.dumps({"images": images}))
    return path


def prepared(captions, ids, **options):
    """Each image's one feature is its row."""
    np.savez(features := captions.with_name("f.npz"), ids=ids, features=np.arange(len(ids))[:, None])
    notes = prepare(
        captions, out := captions.with_name("data.h5"), features=features, word_threshold=0, **options
    ).notes
    splits = [open_dataset(out).split(name) for name, size in open_dataset(out).sizes.items() if size]
    rows = {s.references[n][0]: s.features([n])[0].item() for s in splits for n in range(len(s))}
    return sorted(rows, key=rows.get), " ".join(notes)


@pytest.fixture(params=["captions", "data file"])
def references(request, karpathy):
    if request.param == "captions":
        return karpathy
    prepared(karpathy, [f"{n}.jpg" for n in range(1, 7)])
    return karpathy.with_name("data.h5")


def test_results_that_fit_both_numberings_are_refused(references):
    results = {2: "cow", 3: "hen"}
    with pytest.raises(InputError, match=r"2 is 3\.jpg by `imgid`, but 2\.jpg by file name.*--image-column imgid"):
        score(results, references, subset=True)
    assert score(results, references, subset=True, image_column="imgid")["ROUGE_L"] == 1
    assert score(results, references, subset=True, image_column="filename")["ROUGE_L"] == 0
    assert score({"3.jpg": "cow", "4.jpg": "hen"}, references, subset=True)["ROUGE_L"] == 1


@pytest.mark.parametrize("first", [0, 1])
def test_results_that_fit_one_numbering_follow_it(references, caplog, first):
    assert score(dict(enumerate(WORDS, first)), references)["ROUGE_L"] == 1
    assert ("taken as `imgid`" in caplog.text) == (first == 0)


@pytest.mark.parametrize("first", [0, 1])
def test_so_do_features(karpathy, first):
    assert prepared(karpathy, range(first, first + 6))[0] == WORDS


def test_and_split_lists(karpathy):
    (val := karpathy.with_name("val.txt")).write_text("2\n")
    names = [f"{n}.jpg" for n in range(1, 7)]
    with pytest.raises(InputError, match="could mean either"):
        prepared(karpathy, names, val_list=val)
    assert prepared(karpathy, names, val_list=val, image_column="imgid")[0] == WORDS
    assert open_dataset(karpathy.with_name("data.h5")).split("val").references == [["cow"]]


@pytest.mark.parametrize(("column", "first"), [("id", 0), ("file_name", 1)])
def test_ids_that_are_other_images_names_need_a_choice(tmp_path, column, first):
    images = [{"id": n, "file_name": f"{n + 1}.jpg"} for n in range(6)]
    annotations = [{"image_id": n, "caption": word} for n, word in enumerate(WORDS)]
    (path := tmp_path / "coco.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    with pytest.raises(InputError, match=r"the id of 2\.jpg and the name of 1\.jpg.*--image-column"):
        score(dict(enumerate(WORDS, first)), path)
    assert score(dict(enumerate(WORDS, first)), path, image_column=column)["ROUGE_L"] == 1


@pytest.mark.parametrize("first", [0, 1])
def test_downloads_named_by_their_row_find_their_captions(tmp_path, first):
    (path := tmp_path / "cc.tsv").write_text("".join(f"{word}\thttp://example.com/{word}\n" for word in WORDS))
    words, notes = prepared(path, [f"{row + first:09}.jpg" for row in range(6)])
    assert words == WORDS
    assert f"counted from {first}" in notes


@pytest.mark.parametrize("column", ["key", "number"])
def test_downloads_named_by_a_column_are_never_joined_by_their_row(tmp_path, column):
    rows = [f"{WORDS[n]},http://example.com/{WORDS[n]},{n:09}\n" for n in (3, 0, 5, 1, 2, 4)]
    (path := tmp_path / "shard.csv").write_text(f"caption,url,{column}\n" + "".join(rows))
    names = [f"{n:09}" for n in range(6)]
    if column == "key":
        assert prepared(path, names)[0] == WORDS
    else:
        with pytest.raises(InputError, match="--image-column number or --image-column row"):
            prepared(path, names)
    assert prepared(path, names, image_column=column)[0] == WORDS
    assert prepared(path, names, image_column="row")[0] == [WORDS[n] for n in (3, 0, 5, 1, 2, 4)]


def test_a_downloaders_key_beside_another_id_needs_a_choice(tmp_path):
    (path := tmp_path / "shard.csv").write_text("id,caption,url,key\n1,dog,http://example.com/a,0\n")
    with pytest.raises(InputError, match="named by `key` or `id`"):
        prepared(path, [0])


@pytest.mark.parametrize("shape", [(8, 2, 3), (8, 3, 3), (1, 8, 2, 3), (256, 6)])
def test_features_with_the_size_first_are_read_only_when_that_is_said(inputs, shape):
    values = np.random.default_rng(0).normal(size=(4, *shape)).astype("f")
    inputs.save_features(features=values)
    with pytest.raises(InputError, match=f"--size-axis first for .* regions of size {max(shape)}"):
        inputs.prepare()
    first, _ = inputs.dataset(size_axis="first").split("val").features([0])
    np.testing.assert_array_equal(first[0], values[2].reshape(max(shape), -1).T)
    last, _ = inputs.dataset(size_axis="last").split("val").features([0])
    np.testing.assert_array_equal(last[0], values[2].reshape(-1, shape[-1]))

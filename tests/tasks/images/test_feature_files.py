import re
import shutil
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from nas_altcalc import InputError, prepare
from nas_altcalc.files import hdf5
from nas_altcalc.tasks.captioning.store import open_dataset
from nas_altcalc.tasks.images.feature_files import open_features
from nas_altcalc.tasks.images.features import FeatureSet
from tests.tasks.images.samples import (
    CAPTION_FILES,
    FEATURE_WRITERS,
    FEATURES,
    RAGGED,
    RAGGED_WRITERS,
    tsv_row,
    write_tsv,
)


@pytest.fixture
def prepared(tmp_path):
    """Prepares the sample captions with some features."""

    def run(features, out="data.h5"):
        (tmp_path / "captions").write_text(CAPTION_FILES["karpathy.json"])
        prepare(tmp_path / "captions", tmp_path / out, features=features, word_threshold=0)
        return open_dataset(tmp_path / out)

    return run


@pytest.mark.parametrize("layout", FEATURE_WRITERS)
def test_every_layout_gives_the_same_features(tmp_path, prepared, layout):
    FEATURE_WRITERS[layout](tmp_path / "features", dict(reversed(FEATURES.items())) | {99: FEATURES[7]})
    dataset = prepared(tmp_path / "features")
    np.testing.assert_array_equal(dataset.split("train").features([0, 1])[0], [FEATURES[7], FEATURES[8]])
    assert dataset.regions_per_image == 4


@pytest.mark.parametrize("layout", RAGGED_WRITERS)
def test_region_counts_may_vary(tmp_path, prepared, layout):
    RAGGED_WRITERS[layout](tmp_path / "features", RAGGED)
    features, mask = prepared(tmp_path / "features").split("train").features([0, 1])
    assert mask.sum(1).tolist() == [4, 1]
    np.testing.assert_array_equal(features[mask], np.concatenate([RAGGED[7], RAGGED[8]]))


@settings(max_examples=40)
@given(st.sampled_from(list(RAGGED_WRITERS)), st.integers(1, 5), st.data())
def test_any_features_come_back_as_written(tmp_path_factory, layout, size, data):
    values = st.floats(width=32, allow_nan=False, allow_infinity=False)
    image = arrays(np.float32, st.tuples(st.integers(1, 4), st.just(size)), elements=values)
    written = data.draw(st.dictionaries(st.integers(0, 10**9), image, min_size=1, max_size=3))
    RAGGED_WRITERS[layout](path := tmp_path_factory.mktemp("written") / "features", written)
    features = FeatureSet([open_features(path)])
    read = {image.name: image.values for image in features.read(features.layouts)}
    np.testing.assert_equal({id_: read[features.find(id_)] for id_ in written}, written)


def test_a_folder_may_hold_grids_oddly_named_arrays_and_hidden_files(tmp_path, prepared):
    FEATURE_WRITERS["npz-folder"](folder := tmp_path / "att", {i: v.reshape(2, 2, 6) for i, v in FEATURES.items()})
    np.savez(folder / "42.npz", z=FEATURES[42], boxes=np.zeros(4))
    (folder / "._7.npz").write_text("left by macOS")
    dataset = prepared(folder)
    np.testing.assert_array_equal(dataset.split("val").features([0])[0][0], FEATURES[9])
    np.testing.assert_array_equal(dataset.split("test").features([0])[0][0], FEATURES[42])


def test_tsv_parts_are_joined_and_their_boxes_kept(tmp_path, prepared):
    write_tsv(first := tmp_path / "train.tsv.0", {7: RAGGED[7], 9: RAGGED[9]})
    as_python_3_writes = re.sub(r"\t([^\t]+)\t([^\t]+)\r", r"\tb'\1'\tb'\2'\textra\r", tsv_row(8, RAGGED[8]))
    (second := tmp_path / "train.tsv.1").write_text(f"image_id\timage_w\n\n{as_python_3_writes}")
    dataset = prepared([first, second])
    np.testing.assert_array_equal(dataset.split("train").regions.of_image(1), RAGGED[8])
    np.testing.assert_allclose(dataset.split("val").boxes.of_image(0), [[0, 0.1, 0.5, 0.5], [0.005, 0.1, 0.5, 0.5]])
    with pytest.raises(InputError, match=r"repeats ids \(7\)"):
        prepared([first, first], "twice.h5")


def test_an_earlier_data_file_serves_as_features(tmp_path, prepared):
    write_tsv(tmp_path / "features", RAGGED)
    first, second = prepared(tmp_path / "features"), prepared(tmp_path / "data.h5", "again.h5")
    assert first.digest == second.digest
    np.testing.assert_array_equal(first.split("val").boxes.of_image(0), second.split("val").boxes.of_image(0))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (tsv_row(8, FEATURES[8])[:-31], "do not fill 4 regions"),
        (tsv_row(8, FEATURES[8])[:30], "5 of the 6 columns"),
        (tsv_row(8, FEATURES[8]).replace("\t4\t", "\t5\t"), "the 5 boxes"),
        (tsv_row(8, FEATURES[8]).replace("\t200\t", "\twide\t"), "whole numbers"),
        (tsv_row(8, FEATURES[8])[:-6] + "????", "not valid base64"),
        (tsv_row(8, FEATURES[8][:, :3].copy()), "3 wide, not 6"),
    ],
    ids=lambda text: text[:20],
)
def test_a_broken_tsv_row_is_named(tmp_path, prepared, row, cause):
    (tmp_path / "features").write_text(tsv_row(7, FEATURES[7]) + row)
    with pytest.raises(InputError, match=f"features, line 2: .*{cause}"):
        prepared(tmp_path / "features")


@pytest.mark.parametrize("layout", FEATURE_WRITERS)
def test_nan_and_a_cut_are_named_in_every_layout(tmp_path, prepared, layout):
    FEATURE_WRITERS[layout](path := tmp_path / "features", FEATURES | {8: FEATURES[8] * np.nan})
    with pytest.raises(InputError, match=r"image 8(\.jpg)? hold NaN"):
        prepared(path)
    file = min(path.iterdir()) if path.is_dir() else path
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(InputError, match=f"{file.name}.* cut off"):
        prepared(path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["captions", "features"]


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (np.ones((4, 5)), "image 8 are 5 wide, but those of 42 are 6"),
        (np.ones((6, 2, 2)), "--size-axis first for 4 regions of size 6"),
    ],
)
def test_an_odd_shape_is_named(tmp_path, prepared, odd, message):
    FEATURE_WRITERS["npy-folder"](tmp_path / "features", FEATURES | {8: odd})
    with pytest.raises(InputError, match=message):
        prepared(tmp_path / "features")


def test_damage_that_stalls_libhdf5_is_refused(tmp_path, prepared, monkeypatch):
    monkeypatch.setattr(hdf5, "CPU_SECONDS_FOR_STRINGS", 1)
    FEATURE_WRITERS["hdf5-named"](path := tmp_path / "features", FEATURES)
    content = bytearray(path.read_bytes())
    first_string = content.index(b"GCOL") + 16
    content[first_string : first_string + 16] = bytes(16)  # an entry of no length, past which it never gets
    path.write_bytes(content)
    with pytest.raises(InputError, match="its strings cannot be read"):
        prepared(path)


def test_what_is_no_feature_file_is_explained(tmp_path, prepared):
    (folder := tmp_path / "photos").mkdir()
    with pytest.raises(InputError, match="use --images"):
        prepared(folder)
    (folder / "features.txt").write_text("0.5 0.1")
    with pytest.raises(InputError, match="no known feature format"):
        prepared(folder / "features.txt")
    with h5py.File(folder / "bare.h5", "w") as file:
        file["features"] = np.ones((4, 2, 6))
    with pytest.raises(InputError, match="has no `ids`"):
        prepared(folder / "bare.h5")


def test_a_disk_too_small_is_named_before_writing(inputs, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=1000, free=10))
    with pytest.raises(InputError, match="Make room"):
        inputs.prepare()

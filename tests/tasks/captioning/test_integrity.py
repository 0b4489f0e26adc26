import shutil
from pathlib import Path

import h5py
import pytest

from nas_altcalc import InputError, train
from nas_altcalc.files import hdf5
from nas_altcalc.tasks.captioning import store
from nas_altcalc.tasks.captioning.store import open_dataset
from tests.support import ROOT, tiny

RELEASED = ROOT / "tests" / "stored" / "format-1-boxes" / "data.h5"


def change(path, entry):
    with h5py.File(path, "r+", locking=False) as file:
        if entry in file.attrs:
            file.attrs[entry] *= 2
        elif file[entry].shape:
            file[entry][-1] += 1
        else:
            file[entry][()] = file[entry][()].replace(b"dog", b"dig")


@pytest.mark.parametrize(
    "entry",
    [
        *("features", "vocabulary", "feature_scale", "test/references"),
        *(f"train/{name}" for name in ("words", "word_offsets", "caption_offsets", "region_offsets")),
    ],
)
def test_a_changed_value_is_found(inputs, entry):
    inputs.prepare()
    change(inputs.out, entry)
    with pytest.raises(InputError, match=r"data\.h5 is cut off or damaged"):
        open_dataset(inputs.out)


@pytest.mark.parametrize("entry", ["features", "name_vectors", "val/proposals", "val/steps", "val/step_offsets"])
def test_also_in_a_file_of_the_first_release(tmp_path, entry):
    change(copy := Path(shutil.copy(RELEASED, tmp_path)), entry)
    with pytest.raises(InputError, match="damaged"):
        open_dataset(copy)


def test_nothing_is_trained_on_a_damaged_file(inputs):
    inputs.prepare()
    change(inputs.out, "features")
    with pytest.raises(InputError, match="do not match their digest"):
        train(tiny(data=str(inputs.out)), inputs.folder / "model")
    assert not (inputs.folder / "model").exists()


def test_a_large_file_is_checked_once_until_it_changes(tmp_path, monkeypatch):
    checks, digest = [], store.content_digest
    monkeypatch.setattr(store, "ALWAYS_CHECKED", 0)
    monkeypatch.setattr(store, "content_digest", lambda *parts: checks.append(1) or digest(*parts))
    open_dataset(copy := Path(shutil.copy(RELEASED, tmp_path)))
    open_dataset(copy)
    assert len(checks) == 1
    change(copy, "features")
    for _ in range(2):
        with pytest.raises(InputError, match="damaged"):
            open_dataset(copy)


def test_damage_on_which_libhdf5_would_loop_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "CPU_SECONDS_FOR_STRINGS", 1)
    content = bytearray(RELEASED.read_bytes())
    first_string = content.index(b"GCOL") + 16
    content[first_string : first_string + 16] = bytes(16)
    (path := tmp_path / "data.h5").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        open_dataset(path)

import h5py
import numpy as np
import pytest

from nas_altcalc.messages import InputError
from nas_altcalc.tasks.captioning.store import open_dataset


def set_version(path, version):
    with h5py.File(path, "r+", locking=False) as file:
        file.attrs["format_version"] = version


DAMAGE = {
    "Cannot read the data file": lambda path: path.unlink(),
    "not an HDF5": lambda path: path.write_text("captions"),
    "cut off": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "not a data file of nas-altcalc": lambda path: h5py.File(path, "w").close(),
    "Upgrade nas-altcalc": lambda path: set_version(path, 4),
    "no valid format version": lambda path: set_version(path, "one"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_an_unusable_file_is_explained(inputs, message):
    inputs.prepare()
    DAMAGE[message](inputs.out)
    with pytest.raises(InputError, match=message):
        open_dataset(inputs.out)


def test_a_replaced_file_is_not_mixed_with_the_old_one(inputs):
    dataset = inputs.dataset()
    train = dataset.split("train")
    inputs.save_features(features=-inputs.values)
    inputs.prepare()
    np.testing.assert_array_equal(train.features([0])[0], inputs.values[:1])
    with pytest.raises(InputError, match="replaced"):
        dataset.split("val")


@pytest.mark.parametrize(("name", "message"), [("valid", "Did you mean `val`"), ("test", "no `test` images")])
def test_an_unknown_or_empty_split_is_refused(inputs, name, message):
    with pytest.raises(InputError, match=message):
        inputs.dataset(test_list=None).split(name)

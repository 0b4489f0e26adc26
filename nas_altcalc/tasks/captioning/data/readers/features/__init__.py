"""Files and folders of image features."""

import re
from pathlib import Path

import h5py

from nas_altcalc.files.text import unreadable
from nas_altcalc.messages import InputError
from nas_altcalc.tasks.captioning.data.features import FeatureSource
from nas_altcalc.tasks.captioning.data.readers.features.arrays import pickled, refusing_damage
from nas_altcalc.tasks.captioning.data.readers.features.bottom_up import BottomUpTsv
from nas_altcalc.tasks.captioning.data.readers.features.hdf5 import open_hdf5
from nas_altcalc.tasks.captioning.data.readers.features.numpy_files import NPY_MAGIC, ZIP_MAGIC, FilePerImage, open_npz
from nas_altcalc.tasks.captioning.data.readers.features.oscar import OscarTsv


def open_features(path: Path) -> FeatureSource:
    if path.is_dir():
        return FilePerImage.in_folder(path)
    try:
        with path.open("rb") as file:
            start = file.read(1024)
    except OSError as error:
        raise unreadable(path, error) from error
    if start.startswith(ZIP_MAGIC):
        return open_npz(path)
    if start.startswith(NPY_MAGIC):
        return FilePerImage.single(path)
    with refusing_damage(path, "an HDF5 file"):
        if h5py.is_hdf5(path):
            return open_hdf5(path)
    if re.match(rb"\x80[\x02-\x05]", start):
        raise pickled(path)
    if start.startswith(b"\x1f\x8b"):
        raise InputError(f"{path} is compressed. Unpack it: features are read in place, image by image.")
    if OscarTsv.recognises(start):
        return OscarTsv(path)
    if BottomUpTsv.recognises(start):
        return BottomUpTsv(path)
    raise InputError(
        f"{path} is in no known feature format. Give an .npz, an HDF5 file, a TSV of bottom-up-attention or Oscar, "
        "or a folder with one .npy or .npz file for each image."
    )

"""The prepared HDF5 file: its layout, written and read. docs/data.md lists the contents."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from nas_altcalc.data.dataset import SPLITS, Dataset, Split
from nas_altcalc.data.encoded import EncodedCaptions
from nas_altcalc.data.images import CaptionedImage, FeatureSource
from nas_altcalc.data.ragged import offsets_of
from nas_altcalc.data.regions import Regions, map_rows
from nas_altcalc.data.summaries import content_digest, feature_scale
from nas_altcalc.data.vocabulary import Vocabulary
from nas_altcalc.errors import InputError, require_format
from nas_altcalc.files import replacing

FORMAT_VERSION = 1
_KIND = "nas-altcalc data"
_MEND = "Make one with `nas-altcalc prepare`."


def write_dataset(
    path: Path, images: Mapping[str, Sequence[CaptionedImage]], vocabulary: Vocabulary, source: FeatureSource
) -> None:
    """`images` holds each split's images, all of which have features in `source`."""
    keys = [str(image.key_in(source)) for name in SPLITS for image in images[name]]
    with replacing(path) as temporary, h5py.File(temporary, "w", locking=False) as file:
        rows, offsets = _write_features(file, keys, source)
        splits, first = {}, 0
        for name in SPLITS:
            last = first + len(images[name])
            splits[name] = Split.of(images[name], Regions(rows, offsets[first : last + 1]), vocabulary)
            _write_split(file.create_group(name), splits[name])
            first = last
        file["vocabulary"] = json.dumps(vocabulary.words)
        file.attrs.update(
            kind=_KIND,
            format_version=FORMAT_VERSION,
            feature_scale=feature_scale(splits["train"]),
            digest=content_digest(vocabulary, splits),
        )


def _write_features(file: h5py.File, keys: Sequence[str], source: FeatureSource) -> tuple[h5py.Dataset, np.ndarray]:
    offsets = offsets_of(source.region_counts[key] for key in keys)
    starts = dict(zip(keys, offsets.tolist(), strict=False))
    dtype = np.dtype("<f2" if source.dtype.type is np.float16 else "<f4")
    # Neither chunked nor compressed, so that readers can map it into memory.
    rows = file.create_dataset("features", shape=(offsets[-1], source.size), dtype=dtype)
    for key, values in source:
        if key not in starts:
            continue
        with np.errstate(over="ignore"):
            values = values.astype(dtype, copy=False)
        if not np.isfinite(values).all():
            raise InputError(f"The features of image {key} hold NaN or infinity. Extract them again.")
        rows[starts[key] : starts[key] + len(values)] = values
    return rows, offsets


def _write_split(group: h5py.Group, split: Split) -> None:
    # JSON keeps 42 apart from "42", and holds characters that HDF5 strings cannot.
    group["ids"] = json.dumps(split.ids)
    group["references"] = json.dumps(split.references)
    group["words"] = split.encoded.words
    group["word_offsets"] = split.encoded.word_offsets
    group["caption_offsets"] = split.encoded.caption_offsets
    group["region_offsets"] = split.regions.offsets


def read_dataset(path: Path) -> Dataset:
    with _reading(path) as file:
        vocabulary = Vocabulary(json.loads(file["vocabulary"][()]))
        digest = str(file.attrs["digest"])
        return Dataset(
            name=str(path),
            vocabulary=vocabulary,
            feature_size=file["features"].shape[1],
            feature_scale=float(file.attrs["feature_scale"]),
            digest=digest,
            sizes={name: len(file[name]["region_offsets"]) - 1 for name in SPLITS},
            load=partial(_read_split, path.absolute(), vocabulary, digest),
        )


def _read_split(path: Path, vocabulary: Vocabulary, digest: str, name: str) -> Split:
    with _reading(path) as file:
        if file.attrs["digest"] != digest:
            raise InputError(f"{path} was replaced while it was in use. Run the command again.")
        group = file[name]
        return Split(
            ids=json.loads(group["ids"][()]),
            references=json.loads(group["references"][()]),
            encoded=EncodedCaptions(group["words"][:], group["word_offsets"][:], group["caption_offsets"][:]),
            regions=Regions(map_rows(path, file["features"]), group["region_offsets"][:]),
            vocabulary=vocabulary,
        )


@contextmanager
def _reading(path: Path) -> Iterator[h5py.File]:
    """Open a prepared file, and explain whatever is wrong with it."""
    try:
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"Cannot read the data file {path}: {error.strerror}. {_MEND}") from error
    if not h5py.is_hdf5(path):
        raise InputError(f"{path} is not an HDF5 data file. {_MEND}")
    try:
        # Network storage often cannot lock, and a file that is only ever replaced whole needs no lock.
        with h5py.File(path, "r", locking=False) as file:
            if str(file.attrs.get("kind")) != _KIND:
                raise InputError(f"{path} is an HDF5 file, but not a data file of nas-altcalc. {_MEND}")
            require_format(np.asarray(file.attrs.get("format_version")).tolist(), FORMAT_VERSION, path)
            yield file
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        raise InputError(f"{path} is cut off or damaged ({error}). Copy or prepare it again.") from error

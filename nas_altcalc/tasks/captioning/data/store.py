"""The prepared HDF5 file: its layout, written and read. docs/architecture.md lists the contents."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from nas_altcalc.files import replacing
from nas_altcalc.files.hdf5 import new_hdf5
from nas_altcalc.files.watching import Watch
from nas_altcalc.messages import Halt, InputError
from nas_altcalc.tasks.captioning.data import integrity
from nas_altcalc.tasks.captioning.data.boxes.classes import Classes
from nas_altcalc.tasks.captioning.data.boxes.grounded import Grounded, Lexicon, grounded_steps
from nas_altcalc.tasks.captioning.data.boxes.held_out import HeldOut
from nas_altcalc.tasks.captioning.data.boxes.objects import COLUMNS, CONFIDENCE, Objects, region_cells
from nas_altcalc.tasks.captioning.data.boxes.proposals import ImageObjects
from nas_altcalc.tasks.captioning.data.dataset import Dataset, Split
from nas_altcalc.tasks.captioning.data.encoded import EncodedCaptions, usual_words
from nas_altcalc.tasks.captioning.data.features import FeatureSet
from nas_altcalc.tasks.captioning.data.images import CaptionedImage
from nas_altcalc.tasks.captioning.data.photos.recipe import Recipe
from nas_altcalc.tasks.captioning.data.regions import Regions, map_rows
from nas_altcalc.tasks.captioning.data.summaries import content_digest, feature_scale
from nas_altcalc.tasks.captioning.data.tokenizers import BUILTIN
from nas_altcalc.tasks.captioning.data.vocabulary import Vocabulary, WordVectors
from nas_altcalc.tasks.data_file import FORMAT_VERSION, KIND, SPLITS, reading
from nas_altcalc.tasks.ragged import offsets_of


class Boxed(NamedTuple):
    lexicon: Lexicon
    objects: Mapping[str, ImageObjects]  # by the image's name
    as_features: bool


class Contents(NamedTuple):
    images: Mapping[str, Sequence[CaptionedImage]]  # per split
    features: FeatureSet
    feature_names: Mapping[str, str]  # what `features` calls each image, by the image's name
    vocabulary: Vocabulary
    word_vectors: WordVectors | None
    encoder: Recipe | None
    boxed: Boxed | None = None
    held_out: HeldOut | None = None


def write_dataset(path: Path, contents: Contents) -> None:
    images, vocabulary, boxed = contents.images, contents.vocabulary, contents.boxed
    names = [contents.feature_names[image.name] for name in SPLITS for image in images[name]]
    with replacing(path) as temporary, new_hdf5(temporary) as (file, raise_failure):
        rows, offsets = _write_features(file, names, contents.features, raise_failure)
        splits, first = {}, 0
        for name in SPLITS:
            last = first + len(images[name])
            splits[name] = Split.of(images[name], Regions(rows, offsets[first : last + 1]), vocabulary)
            if boxed:
                splits[name] = replace(splits[name], grounded=_grounded(images[name], boxed, vocabulary))
            _write_split(file.create_group(name), splits[name])
            first = last
        file["vocabulary"] = json.dumps(vocabulary.words)
        if contents.word_vectors:
            file["word_vectors/ids"], file["word_vectors/values"] = contents.word_vectors
        if contents.encoder:
            file["encoder"] = contents.encoder.model_dump_json()
        if boxed:
            file["classes"], file["name_vectors"] = boxed.lexicon.classes.model_dump_json(), boxed.lexicon.vectors
            file.attrs["boxes_as_features"] = boxed.as_features
        if contents.held_out:
            file["held_out"] = contents.held_out.model_dump_json()
        file.attrs.update(
            kind=KIND,
            format_version=FORMAT_VERSION,
            task="captioning",
            feature_scale=feature_scale(splits["train"]),
            digest=content_digest(vocabulary, splits, contents.word_vectors, boxed.lexicon if boxed else None),
        )
        if vocabulary.tokenizer != BUILTIN:
            file.attrs["tokenizer"] = vocabulary.tokenizer.name
        file.attrs["checksum"] = integrity.checksum(file)
    integrity.mark_whole(path)


def _grounded(images: Sequence[CaptionedImage], boxed: Boxed, vocabulary: Vocabulary) -> Grounded:
    objects = [boxed.objects[image.name] for image in images]
    rows = np.concatenate([np.zeros((0, COLUMNS), np.float32), *(found.proposals for found in objects)])
    steps = [
        [grounded_steps(caption.words, pointable, boxed.lexicon.classes, vocabulary) for caption in image.captions]
        for image, pointable in zip(images, (found.pointable for found in objects), strict=True)
    ]
    table = Regions(rows, offsets_of(len(found.proposals) for found in objects))
    return Grounded(Objects(table, None), EncodedCaptions.of_ids(steps))


def _write_features(
    file: h5py.File, names: Sequence[str], features: FeatureSet, raise_failure: Callable[[], None]
) -> tuple[h5py.Dataset, np.ndarray]:
    offsets = offsets_of(features.layouts[name].regions for name in names)
    starts = dict(zip(names, offsets.tolist(), strict=False))
    # Neither chunked nor compressed, so that readers can map them into memory.
    rows = file.create_dataset("features", shape=(offsets[-1], features.size), dtype=features.dtype)
    boxes = file.create_dataset("boxes", shape=(offsets[-1], 4), dtype="<f4") if features.has_boxes else None
    for image in features.read(names):
        span = slice(starts[image.name], starts[image.name] + len(image.values))
        rows[span] = image.values
        if boxes is not None:
            boxes[span] = image.boxes
        raise_failure()
    return rows, offsets


def require_room(path: Path, names: Sequence[str], features: FeatureSet) -> None:
    """A full disk is better found now than after hours of extraction."""
    folder = next(folder for folder in path.absolute().parents if folder.exists())
    needed = sum(features.layouts[name].regions for name in names) * features.size * features.dtype.itemsize
    usage = shutil.disk_usage(folder)
    if usage.total and needed > usage.free:  # some network file systems report no size
        raise InputError(
            f"The features of {features.label} take {needed / 1e6:,.1f} MB, but {folder} has "
            f"{usage.free / 1e6:,.1f} MB free. Make room, or write to another disk."
        )


def _write_split(group: h5py.Group, split: Split) -> None:
    # JSON keeps 42 apart from "42", and holds characters that HDF5 strings cannot.
    group["ids"] = json.dumps(split.ids)
    group["references"] = json.dumps(split.references)
    group["words"] = split.encoded.words
    group["word_offsets"] = split.encoded.word_offsets
    group["caption_offsets"] = split.encoded.caption_offsets
    group["region_offsets"] = split.regions.offsets
    if split.places:
        group["places"] = json.dumps(split.places)
    if split.grounded:
        objects, steps = split.grounded
        group["proposals"], group["proposal_offsets"] = objects.table.rows, objects.table.offsets
        group["steps"], group["step_offsets"] = steps.words, steps.word_offsets


def read_dataset(path: Path) -> Dataset:
    """A damaged file is refused here, before anything is trained on it."""
    with reading(path) as file:
        watch = Watch(path)
        vocabulary = Vocabulary(json.loads(file["vocabulary"][()]), str(file.attrs.get("tokenizer", BUILTIN.name)))
        digest = str(file.attrs["digest"])
        counts = np.unique(np.concatenate([np.diff(file[name]["region_offsets"][:]) for name in SPLITS]))
        vectors = file.get("word_vectors")
        dataset = Dataset(
            name=str(path),
            vocabulary=vocabulary,
            feature_size=file["features"].shape[1],
            feature_scale=float(file.attrs["feature_scale"]),
            digest=digest,
            sizes={name: len(file[name]["region_offsets"]) - 1 for name in SPLITS},
            load=partial(_read_split, path.absolute(), vocabulary, digest),
            regions_per_image=int(counts[0]) if len(counts) == 1 else None,
            encoder=Recipe.model_validate_json(file["encoder"][()]) if "encoder" in file else None,
            word_vectors=WordVectors(vectors["ids"][:], vectors["values"][:]) if vectors else None,
            lexicon=_read_lexicon(file) if "classes" in file else None,
            boxes_as_features=bool(file.attrs.get("boxes_as_features")),
            held_out=HeldOut.model_validate_json(file["held_out"][()]) if "held_out" in file else None,
            usual_words=usual_words(file["train/word_offsets"][:]),
            true_boxes="classes" in file and bool((file["train/proposals"][:, CONFIDENCE] == 1).all()),
            watch=watch,
        )
        integrity.require_whole(path, file, dataset)
        return dataset


def _read_lexicon(file: h5py.File) -> Lexicon:
    return Lexicon(Classes.model_validate_json(file["classes"][()]), file["name_vectors"][:])


def _read_split(path: Path, vocabulary: Vocabulary, digest: str, name: str) -> Split:
    with reading(path) as file:
        if file.attrs["digest"] != digest:
            raise Halt(f"{path} was replaced while it was in use. Run the command again.")
        group = file[name]
        offsets = group["region_offsets"][:]
        split = Split(
            ids=json.loads(group["ids"][()]),
            references=json.loads(group["references"][()]),
            encoded=EncodedCaptions(group["words"][:], group["word_offsets"][:], group["caption_offsets"][:]),
            regions=Regions(map_rows(path, file["features"]), offsets),
            vocabulary=vocabulary,
            boxes=Regions(map_rows(path, file["boxes"]), offsets) if "boxes" in file else None,
            places=json.loads(group["places"][()]) if "places" in group else None,
        )
        if "proposals" not in group:
            return split
        cells = None if file.attrs["boxes_as_features"] else region_cells(split.regions, split.boxes)
        objects = Objects(Regions(group["proposals"][:], group["proposal_offsets"][:]), cells)
        steps = EncodedCaptions(group["steps"][:], group["step_offsets"][:], split.encoded.caption_offsets)
        return replace(split, grounded=Grounded(objects, steps))

"""The HDF5 data file: written, read, and checked for damage. docs/architecture.md lists its contents."""

import hashlib
import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from nas_altcalc.files.hdf5 import Watch, check_once, mark_checked, new_hdf5
from nas_altcalc.files.writing import replacing
from nas_altcalc.messages import Halt, note
from nas_altcalc.tasks.captioning.dataset import Dataset, Grounded, Split, content_digest, feature_scale, usual_words
from nas_altcalc.tasks.captioning.demo import demo_dataset
from nas_altcalc.tasks.data_file import FORMAT_VERSION, KIND, SPLITS, is_data_file, offsets_of, reading
from nas_altcalc.tasks.grounded.classes import Classes, Lexicon
from nas_altcalc.tasks.grounded.proposals import COLUMNS, CONFIDENCE, ImageObjects, ProposalTable, grid_cells
from nas_altcalc.tasks.grounded.splits import HeldOut
from nas_altcalc.tasks.images.captioned import CaptionedImage
from nas_altcalc.tasks.images.feature_files import open_features
from nas_altcalc.tasks.images.features import FeatureLayout, FeatureSet, FeatureSource, ImageFeatures, Regions, map_rows
from nas_altcalc.tasks.images.photos import EncoderSettings
from nas_altcalc.tasks.images.splits import Splits
from nas_altcalc.tasks.images.tokenizers import BUILTIN
from nas_altcalc.tasks.images.vocabulary import EncodedCaptions, Vocabulary, WordVectors

ALWAYS_CHECKED = 32 * 2**20  # bytes; checking so small a file costs less than starting a command
_SLOW_TO_CHECK = 2**30
# The digest can never change, so the entries that it leaves out have a checksum instead.
_SPLIT_ENTRIES = ("caption_offsets", "proposal_offsets", "step_offsets", "places")
_CHECKSUMMED = ("boxes", "encoder", "held_out", *(f"{split}/{name}" for split in SPLITS for name in _SPLIT_ENTRIES))


def write_dataset(
    path: Path,
    images: Splits,
    features: FeatureSet,
    feature_names: Mapping[str, str],
    vocabulary: Vocabulary,
    *,
    word_vectors: WordVectors | None,
    encoder: EncoderSettings | None,
    lexicon: Lexicon | None,
    objects: Mapping[str, ImageObjects],
    boxes_as_features: bool,
    held_out: HeldOut | None,
) -> None:
    """`feature_names` gives each image's name in `features`. It and `objects` are keyed by the image's name."""
    names = [feature_names[image.name] for name in SPLITS for image in images[name]]
    with replacing(path) as temporary, new_hdf5(temporary) as (file, raise_failure):
        rows, offsets = _write_features(file, names, features, raise_failure)
        splits, first = {}, 0
        for name in SPLITS:
            last = first + len(images[name])
            split = Split.of(images[name], Regions(rows, offsets[first : last + 1]), vocabulary)
            if lexicon:
                split = replace(split, grounded=_ground(images[name], objects, lexicon.classes, vocabulary))
            _write_split(file.create_group(name), split)
            splits[name], first = split, last
        file["vocabulary"] = json.dumps(vocabulary.words)
        if word_vectors:
            file["word_vectors/ids"], file["word_vectors/values"] = word_vectors
        if encoder:
            file["encoder"] = encoder.model_dump_json()
        if lexicon:
            file["classes"], file["name_vectors"] = lexicon.classes.model_dump_json(), lexicon.vectors
            file.attrs["boxes_as_features"] = boxes_as_features
        if held_out:
            file["held_out"] = held_out.model_dump_json()
        file.attrs.update(
            kind=KIND,
            format_version=FORMAT_VERSION,
            task="captioning",
            feature_scale=feature_scale(splits["train"]),
            digest=content_digest(vocabulary, splits, word_vectors, lexicon),
        )
        if vocabulary.tokenizer != BUILTIN:
            file.attrs["tokenizer"] = vocabulary.tokenizer.name
        file.attrs["checksum"] = _checksum(file)
    mark_checked(path, "strings")
    mark_checked(path, "contents")


def _ground(
    images: Sequence[CaptionedImage], objects: Mapping[str, ImageObjects], classes: Classes, vocabulary: Vocabulary
) -> Grounded:
    proposals, steps = [], []
    for image in images:
        proposals.append(objects[image.name].proposals)
        pointable = objects[image.name].pointable
        steps.append([classes.encode_steps(caption.words, pointable, vocabulary) for caption in image.captions])
    rows = np.concatenate([np.zeros((0, COLUMNS), np.float32), *proposals])  # a split may be empty
    return Grounded(ProposalTable(Regions(rows, offsets_of(map(len, proposals))), None), EncodedCaptions.of_ids(steps))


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


def _write_split(group: h5py.Group, split: Split) -> None:
    # JSON keeps 42 apart from "42", and holds characters that HDF5 strings cannot.
    group["ids"] = json.dumps(split.ids)
    group["references"] = json.dumps(split.references)
    group["words"] = split.encoded.words
    group["word_offsets"] = split.encoded.word_offsets
    group["caption_offsets"] = split.encoded.caption_offsets
    group["region_offsets"] = split.regions.offsets
    if split.numbers:
        group["places"] = json.dumps(split.numbers)
    if split.grounded:
        proposals, steps = split.grounded
        group["proposals"], group["proposal_offsets"] = proposals.table.rows, proposals.table.offsets
        group["steps"], group["step_offsets"] = steps.words, steps.word_offsets


def open_dataset(source: str | Path) -> Dataset:
    """Return the generated scenes for the string "demo", and otherwise the file that `prepare` wrote."""
    return demo_dataset() if source == "demo" else read_dataset(Path(source))


def read_dataset(path: Path) -> Dataset:
    """Open a data file. A damaged one is refused here, before anything is trained on it."""
    with reading(path) as file:
        watch = Watch(path)
        vocabulary = Vocabulary(json.loads(file["vocabulary"][()]), str(file.attrs.get("tokenizer", BUILTIN.name)))
        digest = str(file.attrs["digest"])
        region_counts = np.unique(np.concatenate([np.diff(file[name]["region_offsets"][:]) for name in SPLITS]))
        vectors, lexicon = file.get("word_vectors"), None
        if "classes" in file:
            lexicon = Lexicon(Classes.model_validate_json(file["classes"][()]), file["name_vectors"][:])
        dataset = Dataset(
            name=str(path),
            vocabulary=vocabulary,
            feature_size=file["features"].shape[1],
            feature_scale=float(file.attrs["feature_scale"]),
            digest=digest,
            sizes={name: len(file[name]["region_offsets"]) - 1 for name in SPLITS},
            load=partial(_read_split, path.absolute(), vocabulary, digest),
            regions_per_image=int(region_counts[0]) if len(region_counts) == 1 else None,
            encoder=EncoderSettings.model_validate_json(file["encoder"][()]) if "encoder" in file else None,
            word_vectors=WordVectors(vectors["ids"][:], vectors["values"][:]) if vectors else None,
            lexicon=lexicon,
            boxes_as_features=bool(file.attrs.get("boxes_as_features")),
            held_out=HeldOut.model_validate_json(file["held_out"][()]) if "held_out" in file else None,
            usual_words=usual_words(file["train/word_offsets"][:]),
            true_boxes="classes" in file and bool((file["train/proposals"][:, CONFIDENCE] == 1).all()),
            watch=watch,
        )
        if path.stat().st_size <= ALWAYS_CHECKED:
            _check_contents(path, file, dataset)
        else:
            check_once(path, "contents", partial(_check_contents, path, file, dataset))
        return dataset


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
            numbers=json.loads(group["places"][()]) if "places" in group else None,
        )
        if "proposals" not in group:
            return split
        cells = None
        if len(offsets) > 1 and not file.attrs["boxes_as_features"]:
            cells = split.boxes or grid_cells(len(split.regions.of_image(0)))
        proposals = ProposalTable(Regions(group["proposals"][:], group["proposal_offsets"][:]), cells)
        steps = EncodedCaptions(group["steps"][:], group["step_offsets"][:], split.encoded.caption_offsets)
        return replace(split, grounded=Grounded(proposals, steps))


def _check_contents(path: Path, file: h5py.File, dataset: Dataset) -> None:
    """Read everything, and raise ValueError on damage. The earliest files have no checksum, so test the offsets too."""
    size = path.stat().st_size
    if size > _SLOW_TO_CHECK:
        note(f"Checking {path} ({size / 1e9:,.1f} GB) for damage. This is done once on each machine.")
    splits = {name: dataset.load(name) for name in SPLITS}
    if not all(_offsets_fit(split) for split in splits.values()) or not 0 < dataset.feature_scale < math.inf:
        raise ValueError("its parts do not fit together")
    if content_digest(dataset.vocabulary, splits, dataset.word_vectors, dataset.lexicon) != dataset.digest:
        raise ValueError("its contents do not match their digest")
    if "checksum" in file.attrs and file.attrs["checksum"] != _checksum(file):
        raise ValueError("its contents do not match their checksum")


def _checksum(file: h5py.File) -> str:
    values = [file.attrs["feature_scale"], bool(file.attrs.get("boxes_as_features"))]
    values += [file[name][()] for name in _CHECKSUMMED if name in file]
    return hashlib.sha256(b"".join(np.asarray(value).tobytes() for value in values)).hexdigest()


def _offsets_fit(split: Split) -> bool:
    def are_valid(offsets: np.ndarray, lists: int, items: int) -> bool:
        return len(offsets) == lists + 1 and offsets[0] >= 0 and offsets[-1] <= items and all(np.diff(offsets) >= 0)

    counts = [len(texts) for texts in split.references]
    fit = np.array_equal(split.encoded.caption_offsets, offsets_of(counts))
    if split.grounded:
        table, steps = split.grounded.proposals.table, split.grounded.steps
        fit &= are_valid(table.offsets, len(split), table.rows.shape[0])
        fit &= are_valid(steps.word_offsets, sum(counts), len(steps.words))
    return fit and are_valid(split.regions.offsets, len(split), split.regions.rows.shape[0])


def open_feature_files(paths: Sequence[Path]) -> tuple[list[FeatureSource], EncoderSettings | None]:
    """Open the files of --features, which may be data files. If all are, and share an encoder, return that too."""
    sources, encoders = [], set()
    for path in paths:
        dataset = read_dataset(path) if is_data_file(path) else None
        sources.append(_stored_features(dataset) if dataset else open_features(path))
        encoders.add(dataset.encoder if dataset else None)
    return sources, encoders.pop() if len(encoders) == 1 else None


def _stored_features(dataset: Dataset) -> FeatureSource:
    splits = [dataset.split(name) for name, size in dataset.sizes.items() if size]

    def layouts() -> Iterator[tuple[str, FeatureLayout]]:
        for split in splits:
            for id_, regions in zip(split.ids, np.diff(split.regions.offsets).tolist(), strict=True):
                yield (
                    str(id_),
                    FeatureLayout(regions, dataset.feature_size, split.regions.rows.dtype, bool(split.boxes)),
                )

    def read(names: Collection[str]) -> Iterator[ImageFeatures]:
        for split in splits:
            for index, name in enumerate(map(str, split.ids)):
                if name in names:
                    boxes = split.boxes.of_image(index) if split.boxes else None
                    yield ImageFeatures(name, split.regions.of_image(index), boxes)

    return FeatureSource(Path(dataset.name), layouts(), read)

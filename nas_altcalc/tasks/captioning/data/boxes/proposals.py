"""From the boxes in a user's files to each image's proposals, and to features where there are no others."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nas_altcalc.messages import InputError, examples, note, suggest
from nas_altcalc.tasks.captioning.data.boxes import objects as columns
from nas_altcalc.tasks.captioning.data.boxes.classes import Classes
from nas_altcalc.tasks.captioning.data.boxes.naming import classes_of, plain_name
from nas_altcalc.tasks.captioning.data.boxes.objects import areas, grid_cells, overlaps
from nas_altcalc.tasks.captioning.data.features import FeatureSet, FeatureShape, ImageFeatures
from nas_altcalc.tasks.captioning.data.readers.boxes import Box, BoxedImage, BoxFiles

MAX_PROPOSALS = 200
_SURE, _ON_TARGET = 0.5, 0.5  # the confidence and the overlap of a positive
_DETECTED = (36, 100)  # the usual numbers of bottom-up regions, which happen to be squares
_GEOMETRY = 8  # corners, confidence, width, height and area
# COCO numbers its 80 classes from 1 to 90.
_COCO_IDS = [id_ for id_ in range(1, 91) if id_ not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


class ImageObjects(NamedTuple):
    proposals: np.ndarray  # [proposals, columns]
    present: frozenset[int]  # the classes that have a ground-truth box

    @property
    def pointable(self) -> set[int]:
        return set(self.proposals[self.proposals[:, columns.POSITIVE] > 0, columns.CLASS].astype(int).tolist())


def classes_in(files: BoxFiles) -> Classes:
    """Without a class-name file, each label is a class with one name."""
    labels = {files.categories.get(box.label, box.label) for image in files.images for box in image.boxes}
    if numbers := [label for label in labels if isinstance(label, int) or not plain_name(label)]:
        raise InputError(f"The boxes' classes ({examples(numbers)}) have no names. Give them with --classes.")
    if not labels:
        raise InputError("The files of --boxes hold no box. Check that they are the right ones.")
    return classes_of([[name] for name in sorted({plain_name(str(label)) for label in labels})])


class Proposing:
    """Boxes with a score are detections, and those without are ground truth. Either kind alone serves as both."""

    def __init__(self, files: BoxFiles, classes: Classes) -> None:
        self._classes = classes
        scored = {box.score is not None for image in files.images for box in image.boxes}
        self._both_kinds = len(scored) == 2
        labels = {box.label for image in files.images for box in image.boxes}
        self._class_of = {label: self._class(files.categories.get(label, label), 0 in labels) for label in labels}

    def of(self, image: BoxedImage | None) -> ImageObjects:
        if image is None or not image.boxes:
            return ImageObjects(np.zeros((0, columns.COLUMNS), np.float32), frozenset())
        if image.size is None:
            raise InputError(
                f"No file gives the width and height of image {image.name}, which its boxes need. "
                "Add COCO's instances or image-info file to --boxes, or write `width` and `height` beside the boxes."
            )
        rows = self._rows(image.boxes, image.size)
        detected = np.array([box.score is not None for box in image.boxes])
        sure = rows[:, columns.CONFIDENCE] >= _SURE
        truths, proposals = (rows[~detected], rows[detected]) if self._both_kinds else (rows[sure], rows)
        proposals = proposals[np.lexsort((-areas(proposals[:, :4]), -proposals[:, columns.CONFIDENCE]))][:MAX_PROPOSALS]
        hits = overlaps(proposals[:, :4], truths[:, :4]) > _ON_TARGET
        hits &= proposals[:, columns.CLASS, None] == truths[:, columns.CLASS]
        proposals[:, columns.POSITIVE] = hits.any(1) & (proposals[:, columns.CONFIDENCE] >= _SURE)
        return ImageObjects(proposals, frozenset(truths[:, columns.CLASS].astype(int).tolist()))

    def _rows(self, boxes: Sequence[Box], size: tuple[float, float]) -> np.ndarray:
        rows = np.zeros((len(boxes), columns.COLUMNS), np.float32)
        rows[:, columns.PIXELS] = xywh = np.array([box.xywh for box in boxes])
        rows[:, columns.CORNERS] = (np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]) / (size * 2)).clip(0, 1)
        rows[:, columns.CONFIDENCE] = [1 if box.score is None else box.score for box in boxes]
        rows[:, columns.CLASS] = [self._class_of[box.label] for box in boxes]
        return rows

    def _class(self, label: int | str, from_zero: bool) -> int:
        labels = self._classes.labels
        if isinstance(label, str):
            return class_named(label, self._classes, "The boxes have the label")
        count = len(labels)
        ids = range(count) if from_zero else _COCO_IDS if count == len(_COCO_IDS) else range(1, count + 1)
        if label not in ids:
            raise InputError(
                f"The boxes have the category id {label}, which is none of the {count} classes'. "
                "Add a file with COCO's `categories` to --boxes, or give each box a `label`."
            )
        return ids.index(label)


def class_named(text: str, classes: Classes, subject: str) -> int:
    """By its label or any of its names, as detectors' labels differ: `motorbike`, `sofa`."""
    name = plain_name(text)
    if name in classes.labels:
        return classes.labels.index(name)
    for listed in classes.names:
        if name == listed.singular or name in listed.plurals:
            return listed.owner
    known = suggest(name, classes.labels) if len(classes.labels) <= 100 else ""
    raise InputError(f"{subject} `{text[:80]}`, which is not a class. Add a line for it to --classes. {known}".strip())


class BoxFeatures:
    """A `FeatureSource` with a region for each proposal: its class, one-hot, and its geometry."""

    def __init__(self, path: Path, objects: Mapping[str, ImageObjects], classes: Classes) -> None:
        self.path, self._objects, self._classes = path, objects, classes
        self.disguised: Collection[str] = ()  # the images in which a held-out class looks like its stand-in

    def index(self) -> Iterator[tuple[str, FeatureShape]]:
        size = len(self._classes.labels) + _GEOMETRY
        for name, image in self._objects.items():
            yield name, FeatureShape(max(len(image.proposals), 1), size, np.dtype(np.float32), has_boxes=True)

    def read(self, names: Collection[str]) -> Iterator[ImageFeatures]:
        count = len(self._classes.labels)
        for name in names:
            rows = self._objects[name].proposals
            if not len(rows):
                yield ImageFeatures(name, np.zeros((1, count + _GEOMETRY)), np.array([[0.0, 0, 1, 1]]))
                continue
            stand_ins = self._classes.stand_ins if name in self.disguised else {}
            looks = np.array([stand_ins.get(kind, kind) for kind in rows[:, columns.CLASS].astype(int).tolist()])
            corners = rows[:, columns.CORNERS]
            geometry = [rows[:, : columns.CLASS], corners[:, 2:] - corners[:, :2], areas(corners)[:, None]]
            yield ImageFeatures(name, np.hstack([looks[:, None] == np.arange(count), *geometry]), corners)


def require_grid(features: FeatureSet, names: Collection[str], of_encoder: bool) -> None:
    """Regions without boxes must lie on a grid, for proposals to be given features."""
    if features.has_boxes:
        return
    counts = {features.layouts[name].regions for name in names}
    if len(counts) > 1 or grid_cells(min(counts)) is None:
        raise InputError(
            f"The regions of {features.label} have no boxes and are no square grid, so --boxes cannot be matched to "
            "them. Store the regions' boxes beside them, or leave out --features."
        )
    is_flat = any(len(features.layouts[name].stored) < 3 for name in names)
    if min(counts) in _DETECTED and is_flat and not of_encoder:
        raise InputError(
            f"{features.label} has {min(counts)} regions an image, as a detector gives, and not their boxes. Store "
            "those beside them or, if the regions are a grid, store each image as [height, width, size]."
        )
    note(f"The {min(counts)} regions of an image are taken as a square grid, row by row, to pool boxes from.")

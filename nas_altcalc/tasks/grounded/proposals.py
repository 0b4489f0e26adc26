"""Proposals, which are the boxes that the grounded head may point at: made from box files, and served in batches."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from nas_altcalc.messages import InputError, count_and_list, first_few, note
from nas_altcalc.tasks.data_file import Indices, spans
from nas_altcalc.tasks.grounded.box_files import BoxedImage, BoxFiles
from nas_altcalc.tasks.grounded.classes import Classes
from nas_altcalc.tasks.images.captioned import CaptionedImage
from nas_altcalc.tasks.images.features import (
    FeatureLayout,
    FeatureSet,
    FeatureSource,
    ImageFeatures,
    Regions,
    grid_boxes,
)
from nas_altcalc.tasks.images.names import is_file_name
from nas_altcalc.tasks.images.photos import open_photo

# The columns of a proposal's row.
CORNERS = slice(0, 4)  # left, top, right, bottom, as fractions of the image
CONFIDENCE = 4
CLASS = 5
POSITIVE = 6  # 1 if it is a confident detection of a true object, and so a target for its class's mentions
PIXELS = slice(7, 11)  # left, top, width, height, as they were given
COLUMNS = 11

MAX_PROPOSALS = 200
_POSITIVE_CONFIDENCE, _POSITIVE_IOU = 0.5, 0.5
_SAME_BOX_IOU = 0.95  # from which a region is taken to be the proposal itself
_DETECTOR_REGIONS = (36, 100)  # the usual numbers of bottom-up regions, which happen to be squares
_GEOMETRY_SIZE = 8  # corners, confidence, width, height and area
# COCO numbers its 80 classes from 1 to 90.
_COCO_IDS = [id_ for id_ in range(1, 91) if id_ not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]

Array = TypeVar("Array")


class ImageObjects(NamedTuple):
    proposals: np.ndarray  # [proposals, COLUMNS], the most confident first
    present: frozenset[int]  # the classes that have a ground-truth box

    @property
    def pointable(self) -> set[int]:
        """The classes that have a positive proposal."""
        return set(self.proposals[self.proposals[:, POSITIVE] > 0, CLASS].astype(int).tolist())


class Proposer:
    """Makes each image's proposals from box files.

    Boxes with a score are detections, and those without are ground truth. Either kind alone serves as both.
    """

    def __init__(self, files: BoxFiles, classes: Classes) -> None:
        self.files, self.classes = files, classes
        boxes = [box for image in files.images for box in image.boxes]
        self._has_both_kinds = len({box.score is None for box in boxes}) == 2
        labels = {box.label for box in boxes}
        self._class_ids = {label: self._class_id(files.categories.get(label, label), 0 in labels) for label in labels}

    def of_captioned(self, images: Sequence[CaptionedImage]) -> dict[str, ImageObjects]:
        """Return the objects of the images that `prepare` is given, by name."""
        objects = {image.name: self._objects(self.files.find(*image.names)) for image in images}
        without_boxes = [name for name, found in objects.items() if not len(found.proposals)]
        if len(without_boxes) == len(images):
            raise InputError(
                f"No box in {self.files.label} is of a captioned image ({first_few(without_boxes)}). "
                "Use the images' file names or COCO ids."
            )
        if without_boxes:
            note(f"Images kept although they have no box: {count_and_list(without_boxes)}.")
        return objects

    def of_new_image(self, name: str) -> ImageObjects:
        """Return the objects of an image to caption. Its photograph gives the size where the files do not."""
        image = self.files.find(name)
        if image is None:
            raise InputError(
                f"{self.files.label} does not list the image {name}. Add it, with no boxes if it shows no object."
            )
        if image.size is None and is_file_name(name) and Path(name).is_file():
            image.size = open_photo(Path(name)).size
        return self._objects(image)

    def _objects(self, image: BoxedImage | None) -> ImageObjects:
        if image is None or not image.boxes:
            return ImageObjects(np.zeros((0, COLUMNS), np.float32), frozenset())
        if image.size is None:
            raise InputError(
                f"No file gives the width and height of image {image.name}, which its boxes need. "
                "Add COCO's instances or image-info file to --boxes, or write `width` and `height` beside the boxes."
            )
        xywh = np.array([box.xywh for box in image.boxes])
        rows = np.zeros((len(xywh), COLUMNS), np.float32)
        rows[:, PIXELS] = xywh
        rows[:, CORNERS] = (np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]) / (*image.size, *image.size)).clip(0, 1)
        rows[:, CONFIDENCE] = [1 if box.score is None else box.score for box in image.boxes]
        rows[:, CLASS] = [self._class_ids[box.label] for box in image.boxes]

        if self._has_both_kinds:
            is_detection = np.array([box.score is not None for box in image.boxes])
            truths, proposals = rows[~is_detection], rows[is_detection]
        else:
            truths, proposals = rows[rows[:, CONFIDENCE] >= _POSITIVE_CONFIDENCE], rows
        order = np.lexsort((-_areas(proposals[:, CORNERS]), -proposals[:, CONFIDENCE]))
        proposals = proposals[order[:MAX_PROPOSALS]]
        hits = _iou(proposals[:, CORNERS], truths[:, CORNERS]) > _POSITIVE_IOU  # [proposals, truths]
        hits &= proposals[:, CLASS, None] == truths[:, CLASS]
        proposals[:, POSITIVE] = hits.any(1) & (proposals[:, CONFIDENCE] >= _POSITIVE_CONFIDENCE)
        return ImageObjects(proposals, frozenset(truths[:, CLASS].astype(int).tolist()))

    def _class_id(self, label: int | str, counts_from_zero: bool) -> int:
        """A category id that no file names is taken as the number of a line in the class-name file."""
        if isinstance(label, str):
            return self.classes.id_of(label, "The boxes have the label")
        count = len(self.classes.labels)
        ids: Sequence[int] = range(1, count + 1)
        if counts_from_zero:
            ids = range(count)
        elif count == len(_COCO_IDS):
            ids = _COCO_IDS
        if label not in ids:
            raise InputError(
                f"The boxes have the category id {label}, which is none of the {count} classes'. "
                "Add a file with COCO's `categories` to --boxes, or give each box a `label`."
            )
        return ids.index(label)


def box_features(
    path: Path, objects: Mapping[str, ImageObjects], classes: Classes, disguised: Collection[str]
) -> FeatureSource:
    """Return features with a region for each proposal: its class, one-hot, and its geometry.

    In the images that `disguised` names when they are read, a held-out class looks like its stand-in.
    """
    count = len(classes.labels)
    size = count + _GEOMETRY_SIZE

    def read(names: Collection[str]) -> Iterator[ImageFeatures]:
        for name in names:
            rows = objects[name].proposals
            if not len(rows):
                yield ImageFeatures(name, np.zeros((1, size)), np.array([[0.0, 0, 1, 1]]))
                continue
            stand_ins = classes.stand_ins if name in disguised else {}
            class_ids = np.array([stand_ins.get(id_, id_) for id_ in rows[:, CLASS].astype(int).tolist()])
            one_hot, corners = class_ids[:, None] == np.arange(count), rows[:, CORNERS]
            geometry = [corners, rows[:, CONFIDENCE, None], corners[:, 2:] - corners[:, :2], _areas(corners)[:, None]]
            yield ImageFeatures(name, np.hstack([one_hot, *geometry]), corners)

    layouts = [
        (name, FeatureLayout(max(len(image.proposals), 1), size, np.dtype(np.float32), has_boxes=True))
        for name, image in objects.items()
    ]
    return FeatureSource(path, layouts, read)


def grid_cells(regions: int) -> np.ndarray | None:
    """Return the corners [regions, 4] if so many regions are a square grid, perhaps after one for the whole image."""
    side = math.isqrt(regions)
    return grid_boxes(side, summary=regions > side**2) if regions - side**2 <= 1 else None


def require_grid(features: FeatureSet, names: Collection[str], from_encoder: bool) -> None:
    """Regions without boxes must lie on a grid, so that a proposal's features can be pooled from them."""
    counts = {features.layouts[name].regions for name in names}
    if len(counts) > 1 or grid_cells(min(counts)) is None:
        raise InputError(
            f"The regions of {features.label} have no boxes and are no square grid, so --boxes cannot be matched to "
            "them. Store the regions' boxes beside them, or leave out --features."
        )
    is_flat = any(len(features.layouts[name].stored_shape) < 3 for name in names)
    if min(counts) in _DETECTOR_REGIONS and is_flat and not from_encoder:
        raise InputError(
            f"{features.label} has {min(counts)} regions an image, as a detector gives, and not their boxes. Store "
            "those beside them or, if the regions are a grid, store each image as [height, width, size]."
        )
    note(f"The {min(counts)} regions of an image are taken as a square grid, row by row, to pool boxes from.")


class Proposals(NamedTuple, Generic[Array]):
    """A batch of proposals, as NumPy arrays or as tensors."""

    geometry: Array  # [images, proposals, 5]: the corners and the confidence
    classes: Array  # [images, proposals], int64
    valid: Array  # [images, proposals]
    positive: Array  # [images, proposals]
    shares: Array | None  # [images, proposals, regions]: the pooling weights; None if each proposal is a region


@dataclass(frozen=True, eq=False)
class ProposalTable:
    """The proposals of a split's images."""

    table: Regions  # a row of COLUMNS for each proposal
    cells: Regions | np.ndarray | None  # the regions' corners: by image, or one grid; None if they are the proposals

    def batch(self, indices: Indices) -> Proposals[np.ndarray]:
        rows, _ = self.table.batch(indices)
        if rows.shape[1] == 0:  # the model needs a column of proposals even if no image has one
            rows = np.pad(rows, ((0, 0), (0, 1), (0, 0)))
        _, counts = spans(self.table.offsets, indices)
        valid = np.arange(rows.shape[1]) < counts[:, None]
        cells = self.cells.batch(indices)[0] if isinstance(self.cells, Regions) else self.cells
        shares = None if cells is None else _pooling_weights(rows[..., CORNERS], cells)
        return Proposals(rows[..., :CLASS], rows[..., CLASS].astype(np.int64), valid, rows[..., POSITIVE] > 0, shares)


def _pooling_weights(proposals: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Weigh the regions by overlap. On a grid this gives the mean over the box, as pooling it to 1 x 1 would."""
    weights = _iou(proposals, cells).astype(np.float32)
    same = weights >= _SAME_BOX_IOU
    weights = np.where(same.any(2, keepdims=True), same, weights)
    return weights / np.maximum(weights.sum(2, keepdims=True), 1e-12)


def _iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection over union of corners [..., n, 4] and [..., m, 4], as [..., n, m]."""
    first, second = first[..., :, None, :], second[..., None, :, :]
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    intersection = sides.clip(min=0).prod(-1)
    union = _areas(first) + _areas(second) - intersection
    return np.divide(intersection, union, out=np.zeros_like(intersection), where=union > 0)


def _areas(corners: np.ndarray) -> np.ndarray:
    return (corners[..., 2:] - corners[..., :2]).prod(-1)

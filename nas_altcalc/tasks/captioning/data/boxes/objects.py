"""A split's proposals: the boxes that the grounded head may point at."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nas_altcalc.tasks.captioning.data.regions import Regions
from nas_altcalc.tasks.ragged import Indices, spans

# The columns of a proposal's row.
CORNERS = slice(0, 4)  # left, top, right, bottom, as fractions of the image
CONFIDENCE = 4
CLASS = 5
POSITIVE = 6  # 1 if it is a sure detection of a true object, and so a target for its class's mentions
PIXELS = slice(7, 11)  # left, top, width, height, as they were given
COLUMNS = 11

_SAME_BOX = 0.95  # the overlap from which a region is taken to be the proposal itself


class ProposalBatch(NamedTuple):
    places: np.ndarray  # [images, proposals, 5]: the corners and the confidence
    classes: np.ndarray  # [images, proposals], int64
    valid: np.ndarray  # [images, proposals]
    positive: np.ndarray  # [images, proposals]
    shares: np.ndarray | None  # [images, proposals, regions] of each region in a proposal's feature; None: its own


@dataclass(frozen=True, eq=False)
class Objects:
    table: Regions  # a row for each proposal, an image's surest first
    cells: Regions | np.ndarray | None  # the regions' corners: by image, or one grid; None if they are the proposals

    def batch(self, indices: Indices) -> ProposalBatch:
        """There is a column of proposals even if no image has one."""
        rows, _ = self.table.batch(indices)
        rows = np.pad(rows, ((0, 0), (0, rows.shape[1] == 0), (0, 0)))
        valid = np.arange(rows.shape[1]) < spans(self.table.offsets, indices)[1][:, None]
        cells = self.cells.batch(indices)[0] if isinstance(self.cells, Regions) else self.cells
        shares = None if cells is None else _shares(rows[..., CORNERS], cells)
        return ProposalBatch(
            rows[..., :CLASS], rows[..., CLASS].astype(np.int64), valid, rows[..., POSITIVE] > 0, shares
        )


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union of corners [..., n, 4] and [..., m, 4], as [..., n, m]."""
    first, second = first[..., :, None, :], second[..., None, :, :]
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    shared = sides.clip(min=0).prod(-1)
    union = areas(first) + areas(second) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)


def areas(corners: np.ndarray) -> np.ndarray:
    return (corners[..., 2:] - corners[..., :2]).prod(-1)


def _shares(proposals: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """On a grid this is the mean over the box, as pooling it to 1 x 1 would give."""
    weights = overlaps(proposals, cells).astype(np.float32)
    same = weights >= _SAME_BOX
    weights = np.where(same.any(2, keepdims=True), same, weights)
    return weights / np.maximum(weights.sum(2, keepdims=True), 1e-12)


def region_cells(regions: Regions, boxes: Regions | None) -> Regions | np.ndarray | None:
    is_empty = len(regions.offsets) == 1
    return None if is_empty else boxes or grid_cells(len(regions.of_image(0)))


def grid_cells(regions: int) -> np.ndarray | None:
    """[regions, 4] for a square grid, row by row, perhaps after one region for the whole image."""
    side = math.isqrt(regions)
    return grid_boxes(side, summary=regions > side**2) if regions - side**2 <= 1 else None


def grid_boxes(side: int, summary: bool) -> np.ndarray:
    cells = [np.array([x, y, x + 1, y + 1]) / side for y, x in np.ndindex(side, side)]
    return np.array([[0, 0, 1, 1]] * summary + cells)

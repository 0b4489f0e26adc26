"""The TSV files of bottom-up-attention (Anderson et al. 2018), which run to tens of gigabytes.

A row is image_id, image_w, image_h, num_boxes, boxes and features. The last two are float32 arrays in base64.
"""

import codecs
import re
from base64 import b64decode
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nas_altcalc.messages import InputError
from nas_altcalc.tasks.captioning.data.features import FeatureShape, ImageFeatures

_FLOAT = np.dtype("<f4")
_BUFFER = 1 << 20  # a row is about this long


class _Row(NamedTuple):
    name: str
    width: int
    height: int
    regions: int
    boxes: bytes  # still in base64
    features: bytes


class BottomUpTsv:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._places: dict[str, tuple[int, int]] = {}  # each image's line number and byte offset

    @staticmethod
    def recognises(start: bytes) -> bool:
        return re.match(rb"\s*(image_id\t|[^\t\n]+(\t\d+){3}\t)", start.removeprefix(codecs.BOM_UTF8)) is not None

    def index(self) -> Iterator[tuple[str, FeatureShape]]:
        """Checks every row's lengths without decoding it."""
        offset, first_size = 0, None
        with self.path.open("rb", buffering=_BUFFER) as file:
            for number, line in enumerate(file, start=1):
                if not line.isspace() and not line.removeprefix(codecs.BOM_UTF8).startswith(b"image_id\t"):
                    row = self._parse(line, number)
                    size, rest = divmod(_decoded_length(row.features), row.regions * _FLOAT.itemsize)
                    first_size = first_size or size
                    if rest or size < 1:
                        raise self._broken(number, f"the features of {row.name} do not fill {row.regions} regions")
                    if size != first_size:
                        raise self._broken(number, f"the features of {row.name} are {size} wide, not {first_size}")
                    self._places[row.name] = number, offset
                    yield row.name, FeatureShape(row.regions, size, _FLOAT, has_boxes=True)
                offset += len(line)

    def read(self, names: Collection[str]) -> Iterator[ImageFeatures]:
        with self.path.open("rb", buffering=_BUFFER) as file:
            for name, (number, offset) in self._places.items():
                if name in names:
                    file.seek(offset)
                    yield self._decode(self._parse(file.readline(), number), number)

    def _parse(self, line: bytes, number: int) -> _Row:
        cells = line.removeprefix(codecs.BOM_UTF8).rstrip().split(b"\t")
        if len(cells) < len(_Row._fields):  # forks of the extractor add further columns
            raise self._broken(number, f"it has {len(cells)} of the 6 columns")
        if not all(re.fullmatch(rb"[1-9]\d{0,8}", cell) for cell in cells[1:4]):
            raise self._broken(number, "image_w, image_h and num_boxes are not all positive whole numbers")
        # Run under Python 3, the extractor writes b'...' around the base64.
        boxes, features = (cell[2:-1] if cell.startswith(b"b'") else cell for cell in cells[4:6])
        width, height, regions = map(int, cells[1:4])
        row = _Row(cells[0].decode(errors="replace").strip(), width, height, regions, boxes, features)
        if _decoded_length(boxes) != regions * 4 * _FLOAT.itemsize:
            raise self._broken(number, f"image {row.name} does not have the {regions} boxes that it announces")
        return row

    def _decode(self, row: _Row, number: int) -> ImageFeatures:
        try:
            boxes, values = (
                np.frombuffer(b64decode(cell, validate=True), _FLOAT).reshape(row.regions, -1)
                for cell in (row.boxes, row.features)
            )
        except ValueError:
            raise self._broken(number, f"the arrays of image {row.name} are not valid base64") from None
        if not np.isfinite(boxes).all():
            raise self._broken(number, f"the boxes of image {row.name} hold NaN or infinity")
        return ImageFeatures(row.name, values, boxes / np.array([row.width, row.height] * 2, _FLOAT))

    def _broken(self, number: int, cause: str) -> InputError:
        return InputError(
            f"{self.path}, line {number}: {cause}. The row is cut off or damaged. Remove it, or copy the file again."
        )


def _decoded_length(base64: bytes) -> int:
    """Or -1, for a length that base64 cannot have."""
    return -1 if len(base64) % 4 else len(base64) // 4 * 3 - base64[-2:].count(b"=")

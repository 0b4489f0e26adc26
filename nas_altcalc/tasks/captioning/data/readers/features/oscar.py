"""The feature TSV files of Oscar and VinVL: an id, a tab and JSON, whose arrays are float32 in base64.

The JSON is `{"num_boxes", "features"}`, or a list with a `feature` for each region.
"""

import json
import re
from base64 import b64decode
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from nas_altcalc.messages import InputError
from nas_altcalc.tasks.captioning.data.features import FeatureShape, ImageFeatures


class OscarTsv:
    def __init__(self, path: Path) -> None:
        self.path = path

    @staticmethod
    def recognises(start: bytes) -> bool:
        return re.match(rb"\s*[^\t\n]+\t\"?[\[{]", start) is not None

    def index(self) -> Iterator[tuple[str, FeatureShape]]:
        for name, values, _ in self._images():
            yield name, FeatureShape(len(values), values.shape[1], values.dtype)

    def read(self, names: Collection[str]) -> Iterator[ImageFeatures]:
        return self._images(names)

    def _images(self, names: Collection[str] | None = None) -> Iterator[ImageFeatures]:
        with self.path.open(encoding="utf-8-sig", errors="replace", buffering=1 << 20) as file:
            for number, line in enumerate(file, start=1):
                name, _, cell = (part.strip() for part in line.partition("\t"))
                if name and (names is None or name in names):
                    try:
                        values = _decode(cell)
                    except (ValueError, KeyError, TypeError, OverflowError) as error:
                        raise InputError(
                            f"{self.path}, line {number}: expected an id, a tab and JSON with `num_boxes` and "
                            f"`features`, as in Oscar's feature.tsv ({error!r:.80}). "
                            "Give that file, or copy it again if it is cut off."
                        ) from None
                    yield ImageFeatures(name, values)


def _decode(cell: str) -> np.ndarray:
    content = json.loads(
        cell[1:-1].replace('""', '"') if cell.startswith('"') else cell
    )  # as a CSV predictor quotes it
    if "features" in content:
        values = np.frombuffer(b64decode(content["features"], validate=True), "<f4").reshape(content["num_boxes"], -1)
    else:
        regions = content["objects"] if isinstance(content, dict) else content
        values = np.stack([np.frombuffer(b64decode(region["feature"], validate=True), "<f4") for region in regions])
    if not values.size:
        raise ValueError("no features")
    return values

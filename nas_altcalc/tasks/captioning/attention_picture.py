"""A picture of where a model looked: the photograph once for each word, lit where that word's attention lay.

The attention is averaged over its channels. The picture is SVG so that the viewer's own fonts set the
words, in whatever script.
"""

import io
import math
from base64 import b64encode
from collections.abc import Sequence
from html import escape
from pathlib import Path

import numpy as np

from nas_altcalc.tasks.images.photos import open_photo

_TILE, _GAP, _LABEL = 200, 8, 26  # pixels
_COLUMNS = 5
_DIMMEST = "#303030"  # the mask where nothing is attended to


def draw_attention(photo: Path, words: Sequence[str], weights: np.ndarray, boxes: np.ndarray) -> str:
    """Return an SVG. `weights` is [words, regions], and `boxes` is [regions, 4] in fractions of the photograph."""
    jpeg, width, height = _thumbnail(photo)
    size = f'width="{width}" height="{height}"'
    tiles = ['<use href="#photo"/>'] + [
        f'<mask id="m{index}"><rect {size} fill="{_DIMMEST}"/>{_lights(row, boxes * ([width, height] * 2))}</mask>'
        f'<rect {size}/><use href="#photo" mask="url(#m{index})"/>'
        f'<text x="{width / 2}" y="{height + _LABEL - _GAP}">{escape(word)}</text>'
        for index, (word, row) in enumerate(zip(words, weights, strict=True))
    ]
    across, down = width + _GAP, height + _LABEL + _GAP
    placed = [
        f'<g transform="translate({_GAP + index % _COLUMNS * across} {_GAP + index // _COLUMNS * down})">{tile}</g>'
        for index, tile in enumerate(tiles)
    ]
    page_width = _GAP + min(len(tiles), _COLUMNS) * across
    page_height = _GAP + math.ceil(len(tiles) / _COLUMNS) * down
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{page_width}" height="{page_height}" '
            f'viewBox="0 0 {page_width} {page_height}" font-family="sans-serif" font-size="16" text-anchor="middle">',
            f"<title>{escape(' '.join(words))}</title>",
            f'<defs><image id="photo" {size} href="data:image/jpeg;base64,{jpeg}"/></defs>',
            '<rect width="100%" height="100%" fill="white"/>',
            *placed,
            "</svg>\n",
        ]
    )


def _thumbnail(path: Path) -> tuple[str, int, int]:
    """Return a JPEG in base64, fine enough for a dense screen, and the width and height to show it at."""
    photo = open_photo(path)
    photo.thumbnail((2 * _TILE, 2 * _TILE))
    encoded = io.BytesIO()
    photo.save(encoded, "JPEG", quality=85)
    width, height = (max(round(side * _TILE / max(photo.size)), 1) for side in photo.size)
    return b64encode(encoded.getvalue()).decode(), width, height


def _lights(weights: np.ndarray, boxes: np.ndarray) -> str:
    """Light the strongest region fully. Weights count per area, or a region for the whole would outshine the rest."""
    sides = np.maximum(boxes[:, 2:] - boxes[:, :2], 1)
    density = weights / sides.prod(1)
    return "".join(
        f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="white" '
        f'fill-opacity="{opacity:.2f}" shape-rendering="crispEdges"/>'
        for (x, y), (width, height), opacity in zip(boxes[:, :2], sides, density / density.max(), strict=True)
    )

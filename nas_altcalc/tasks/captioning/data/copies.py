"""Images that are one photograph under several names, known by their features."""

import hashlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from nas_altcalc.messages import InputError, counted, note
from nas_altcalc.tasks.captioning.data.images import CaptionedImage

Splits = dict[str, list[CaptionedImage]]
Originals = Callable[[Sequence[CaptionedImage]], Mapping[str, str]]  # by each image's name, the first of its copies'


def digest_of_features(values: np.ndarray) -> bytes | None:
    """The same whatever their type or padding. None for blank features, which different images may share."""
    values = values[values.any(1)]
    if not values.size or values.min() == values.max():
        return None
    return hashlib.sha256(values.astype("<f4").tobytes()).digest()


def originals_of(digests: Mapping[str, bytes | None]) -> dict[str, str]:
    first: dict[bytes, str] = {}
    return {name: first.setdefault(digest, name) if digest else name for name, digest in sorted(digests.items())}


def without_copies(splits: Splits, originals: Originals) -> Splits:
    """A photograph stays in the last split that has it, so the test split is as it was given."""
    original = originals([image for images in splits.values() for image in images])
    last_split = {original[image.name]: name for name, images in splits.items() for image in images}
    kept = {}
    for name, images in splits.items():
        kept[name] = [image for image in images if last_split[original[image.name]] == name]
        if copies := [image.name for image in images if last_split[original[image.name]] != name]:
            if not kept[name]:
                raise InputError(
                    f"Every image of `{name}` has the same features as a held-out one: {counted(copies)}. "
                    "Check that each image has features of its own."
                )
            note(f"Images left out of `{name}` because a held-out image has the same features: {counted(copies)}.")
    return kept

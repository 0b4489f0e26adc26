"""Deciding which images are for training, validation and test."""

import random
from collections.abc import Mapping, Sequence
from pathlib import Path

from nas_altcalc.data.dataset import SPLITS
from nas_altcalc.data.images import CaptionedImage, examples, image_key
from nas_altcalc.data.readers.text import numbered_lines, read_text
from nas_altcalc.errors import InputError

_MOST_HELD_OUT = 5000  # per split, as in Karpathy's split of COCO


def split_images(
    images: Sequence[CaptionedImage], lists: Mapping[str, Path], seed: int, notes: list[str]
) -> dict[str, list[CaptionedImage]]:
    """Follow the lists, then the caption file; with neither, draw lots. Reports to `notes`."""
    chosen: Sequence[str | None]
    if lists or any(image.split for image in images):
        listed = _read_lists(images, lists)
        chosen = [listed.get(image.name) or _unlisted_split(image, lists) for image in images]
    else:
        chosen = _draw(images, seed)
        notes.append(f"No split was given, so validation and test images were drawn with seed {seed}.")
    splits: dict[str | None, list[CaptionedImage]] = {name: [] for name in (*SPLITS, None)}
    for image, name in zip(images, chosen, strict=True):
        splits[name].append(image)
    if unused := [image.name for image in splits[None]]:
        notes.append(f"Images left out because they are in no split: {len(unused)} ({examples(unused)}).")
    if not splits["train"]:
        raise InputError("No image is left for training. Name some with --train-list.")
    notes += [f"The `{name}` split is empty; --{name}-list fills it." for name in SPLITS if not splits[name]]
    return {name: splits[name] for name in SPLITS}


def _read_lists(images: Sequence[CaptionedImage], lists: Mapping[str, Path]) -> dict[str, str]:
    """The split of each listed image, by the image's name."""
    names = {key: image.name for image in images for key in image.keys}
    listed: dict[str, str] = {}
    for split, path in lists.items():
        for number, line in numbered_lines(read_text(path)):
            name = names.get(image_key(line))
            if name is None:
                raise InputError(
                    f"{path}, line {number}: `{line[:80]}` lacks captions or features. Supply them, or remove the line."
                )
            if listed.setdefault(name, split) != split:
                raise InputError(
                    f"{path}, line {number}: `{line}` is in both `{listed[name]}` and `{split}`. Keep it in one list."
                )
    return listed


def _unlisted_split(image: CaptionedImage, lists: Mapping[str, Path]) -> str | None:
    """A split that has a list holds the listed images and no others."""
    split = image.split or "train"
    return None if split in lists else split


def _draw(images: Sequence[CaptionedImage], seed: int) -> list[str]:
    """A tenth each for validation and test, whatever the order of the caption file."""
    held_out = min(max(len(images) // 10, 1), _MOST_HELD_OUT) if len(images) >= len(SPLITS) else 0
    drawn = random.Random(seed).sample(sorted(image.name for image in images), 2 * held_out)
    splits = dict.fromkeys(drawn[:held_out], "val") | dict.fromkeys(drawn[held_out:], "test")
    return [splits.get(image.name, "train") for image in images]

"""Deciding which images are for training, validation and test, and keeping copies of a photograph in one split."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from nas_altcalc.files.text import numbered_lines, read_text
from nas_altcalc.messages import InputError, count_and_list, first_few, note
from nas_altcalc.tasks.data_file import SPLITS
from nas_altcalc.tasks.images.caption_fields import is_image_column
from nas_altcalc.tasks.images.captioned import CaptionedImage, index_images, match_by_number, split_named
from nas_altcalc.tasks.images.names import image_key
from nas_altcalc.tasks.splits import draw_held_out

Splits = dict[str, list[CaptionedImage]]
# Gives each image's feature digest, by its name. It reads the features, so it is asked only about images in use.
Digests = Callable[[Sequence[CaptionedImage]], Mapping[str, bytes | None]]


def split_images(
    images: Sequence[CaptionedImage], lists: Mapping[str, Path], seed: int, encoding: str | None, digests: Digests
) -> Splits:
    """Follow the split lists, then the caption files, then their names. With none of these, draw the splits."""
    given: Sequence[str | None] = [image.split for image in images]
    if not any(given) and not lists.keys() & {"train", "val"}:
        given = _splits_from_names(images) or given
    if not lists and not any(given):
        return group_by_split(images, _draw_splits(images, seed, digests))

    listed = _read_lists(images, lists, encoding)
    chosen: list[str | None] = []
    for image, split in zip(images, given, strict=True):
        split = split or "train"
        # A split that has a list holds the listed images and no others.
        chosen.append(listed.get(image.name, None if split in lists else split))
    return group_by_split(images, chosen)


def group_by_split(images: Sequence[CaptionedImage], chosen: Sequence[str | None]) -> Splits:
    """Group the images by their `chosen` splits, leaving out those that have None."""
    splits: Splits = {name: [] for name in SPLITS}
    unused = []
    for image, name in zip(images, chosen, strict=True):
        if name is None:
            unused.append(image.name)
        else:
            splits[name].append(image)
    if unused:
        note(f"Images left out because they are in no split: {count_and_list(unused)}.")
    if not splits["train"]:
        raise InputError("No image is left for training. Name some with --train-list.")
    for name in SPLITS:
        if not splits[name]:
            note(f"The `{name}` split is empty; --{name}-list fills it.")
    return splits


def _splits_from_names(images: Sequence[CaptionedImage]) -> list[str | None] | None:
    """Follow names such as captions_train2014.json, val/metadata.jsonl or test/1.jpg, if they cover all the images."""
    files = {image.file for image in images}
    split_of_file = {file: _split_in(file.stem) or _split_in(file.absolute().parent.name) for file in files}
    by_file = [split_of_file[image.file] for image in images]
    by_folder = [_split_in(image_key(image.name).rpartition("/")[0]) for image in images]
    for splits in (by_file, by_folder):
        if all(splits) and {"train"} < set(splits):
            note("The splits were taken from the names of the caption files or folders.")
            return splits
    return None


def _split_in(name: str) -> str | None:
    named = set(map(split_named, re.findall("[A-Z]?[a-z]+|[A-Z]+", name))) - {None}
    return named.pop() if len(named) == 1 else None


def _read_lists(images: Sequence[CaptionedImage], lists: Mapping[str, Path], encoding: str | None) -> dict[str, str]:
    """Return the split of each listed image, by the image's name."""
    entries = []
    for split, path in lists.items():
        for number, line in numbered_lines(read_text(path, encoding)):
            entry = line.strip('",; \t')  # the quotation marks and empty cells that a spreadsheet adds
            if entry:
                entries.append((split, f"{path}, line {number}", entry))
    names = [entry for _, _, entry in entries if not is_image_column(entry)]
    by_number = match_by_number(names, images, first_few(lists.values()))
    find = index_images(images).find if by_number is None else by_number.get

    listed: dict[str, str] = {}
    for split, where, entry in entries:
        image = find(entry)
        if image and listed.setdefault(image.name, split) != split:
            raise InputError(
                f"{where}: `{entry}` is in both `{listed[image.name]}` and `{split}`. Keep it in one list."
            )
        if not image and not is_image_column(entry):
            raise InputError(f"{where}: `{entry[:80]}` lacks captions or features. Supply them, or remove the line.")
    return listed


def _draw_splits(images: Sequence[CaptionedImage], seed: int, digests: Digests) -> list[str]:
    """Draw by a hash of each image's name. The copies of a photograph all use the first of their names."""
    original = _originals(digests(images))
    keys = [image_key(original[image.name]) for image in images]
    distinct = set(keys)
    drawn = draw_held_out(distinct, SPLITS[1:], seed) if len(distinct) >= len(SPLITS) else {}
    copies = [image.name for image in images if original[image.name] != image.name]
    if copies:
        note(f"Images that have the same features as another, and share its split: {count_and_list(copies)}.")
    note(f"No split was given, so validation and test images were drawn with seed {seed}.")
    return [drawn.get(key, "train") for key in keys]


def without_copies(splits: Splits, digests: Digests) -> Splits:
    """Keep a photograph only in the last split that has it, so that the test split stays as it was given."""
    original = _originals(digests([image for images in splits.values() for image in images]))
    last_split = {original[image.name]: name for name, images in splits.items() for image in images}
    kept = {}
    for name, images in splits.items():
        kept[name] = [image for image in images if last_split[original[image.name]] == name]
        copies = [image.name for image in images if last_split[original[image.name]] != name]
        if copies and not kept[name]:
            raise InputError(
                f"Every image of `{name}` has the same features as a held-out one: {count_and_list(copies)}. "
                "Check that each image has features of its own."
            )
        if copies:
            note(
                f"Images left out of `{name}` because a held-out image has the same features: {count_and_list(copies)}."
            )
    return kept


def _originals(digests: Mapping[str, bytes | None]) -> dict[str, str]:
    """Map each image's name to the first name, in sorted order, that has the same features."""
    first: dict[bytes, str] = {}
    return {name: first.setdefault(digest, name) if digest else name for name, digest in sorted(digests.items())}

"""Deciding which images are for training, validation and test."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from nas_altcalc.files.text import numbered_lines, read_text
from nas_altcalc.messages import InputError, counted, examples, note
from nas_altcalc.tasks.captioning.data.copies import Originals, Splits
from nas_altcalc.tasks.captioning.data.images import CaptionedImage, index_images, split_named
from nas_altcalc.tasks.captioning.data.names import image_key
from nas_altcalc.tasks.captioning.data.numbering import by_place
from nas_altcalc.tasks.captioning.data.readers.caption_fields import is_image_column
from nas_altcalc.tasks.data_file import SPLITS
from nas_altcalc.tasks.lots import draw


def split_images(
    images: Sequence[CaptionedImage], lists: Mapping[str, Path], seed: int, encoding: str | None, originals: Originals
) -> Splits:
    """Follow the lists, then the caption files, then their names; with none, draw lots."""
    given: Sequence[str | None] = [image.split for image in images]
    if not any(given) and not lists.keys() & {"train", "val"} and (named := _splits_by_name(images)):
        given = named
        note("The splits were taken from the names of the caption files or folders.")
    chosen: Sequence[str | None]
    if lists or any(given):
        listed = _read_lists(images, lists, encoding)
        chosen = [listed.get(image.name) or _unlisted(split, lists) for image, split in zip(images, given, strict=True)]
    else:
        chosen = _draw(images, seed, originals(images))
        note(f"No split was given, so validation and test images were drawn with seed {seed}.")
    return group_by_split(images, chosen)


def group_by_split(images: Sequence[CaptionedImage], chosen: Sequence[str | None]) -> Splits:
    splits: dict[str | None, list[CaptionedImage]] = {name: [] for name in (*SPLITS, None)}
    for image, name in zip(images, chosen, strict=True):
        splits[name].append(image)
    if unused := [image.name for image in splits[None]]:
        note(f"Images left out because they are in no split: {counted(unused)}.")
    if not splits["train"]:
        raise InputError("No image is left for training. Name some with --train-list.")
    for name in SPLITS:
        if not splits[name]:
            note(f"The `{name}` split is empty; --{name}-list fills it.")
    return {name: splits[name] for name in SPLITS}


def _splits_by_name(images: Sequence[CaptionedImage]) -> list[str | None] | None:
    """As in captions_train2014.json, val/metadata.jsonl or test/1.jpg, if such names part all the images."""
    files = {image.file for image in images}
    of_file = {file: _split_in(file.stem) or _split_in(file.absolute().parent.name) for file in files}
    by_file = [of_file[image.file] for image in images]
    by_folder = [_split_in(image_key(image.name).rpartition("/")[0]) for image in images]
    for splits in (by_file, by_folder):
        if all(splits) and {"train"} < set(splits):
            return splits
    return None


def _split_in(name: str) -> str | None:
    named = set(map(split_named, re.findall("[A-Z]?[a-z]+|[A-Z]+", name))) - {None}
    return named.pop() if len(named) == 1 else None


def _read_lists(images: Sequence[CaptionedImage], lists: Mapping[str, Path], encoding: str | None) -> dict[str, str]:
    """The split of each listed image, by the image's name."""
    entries = {split: list(_entries(path, encoding)) for split, path in lists.items()}
    names = [entry for lines in entries.values() for _, entry in lines if not is_image_column(entry)]
    placed = by_place(names, images, examples(lists.values()))
    find = index_images(images).find if placed is None else placed.get
    listed: dict[str, str] = {}
    for split, path in lists.items():
        for number, entry in entries[split]:
            if image := find(entry):
                if listed.setdefault(image.name, split) != split:
                    raise InputError(
                        f"{path}, line {number}: `{entry}` is in both `{listed[image.name]}` and `{split}`. "
                        "Keep it in one list."
                    )
            elif not is_image_column(entry):
                raise InputError(
                    f"{path}, line {number}: `{entry[:80]}` lacks captions or features. "
                    "Supply them, or remove the line."
                )
    return listed


def _entries(path: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Without the quotation marks and empty cells that a spreadsheet adds."""
    for number, line in numbered_lines(read_text(path, encoding)):
        if entry := line.strip('",; \t'):
            yield number, entry


def _unlisted(split: str | None, lists: Mapping[str, Path]) -> str | None:
    """A split that has a list holds the listed images and no others."""
    split = split or "train"
    return None if split in lists else split


def _draw(images: Sequence[CaptionedImage], seed: int, original: Mapping[str, str]) -> list[str]:
    """The copies of a photograph share one lot."""
    keys = [image_key(original[image.name]) for image in images]
    drawn = draw(distinct, SPLITS[1:], seed) if len(distinct := set(keys)) >= len(SPLITS) else {}
    if copies := [image.name for image in images if original[image.name] != image.name]:
        note(f"Images that have the same features as another, and share its split: {counted(copies)}.")
    return [drawn.get(key, "train") for key in keys]

"""From a user's caption and feature files to one prepared data file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nas_altcalc.data.images import CaptionedImage, FeatureSource, examples
from nas_altcalc.data.readers import open_features, read_captions
from nas_altcalc.data.splitting import split_images
from nas_altcalc.data.store import write_dataset
from nas_altcalc.data.vocabulary import Vocabulary
from nas_altcalc.errors import InputError
from nas_altcalc.files import PathLike


@dataclass(frozen=True)
class Prepared:
    images: dict[str, int]  # per split
    captions: int
    vocabulary: int  # with the special tokens
    notes: list[str]  # what was left out or decided on the user's behalf


def prepare(
    captions: PathLike,
    out: PathLike,
    *,
    features: PathLike,
    train_list: PathLike | None = None,
    val_list: PathLike | None = None,
    test_list: PathLike | None = None,
    word_threshold: int = 5,
    seed: int = 0,
) -> Prepared:
    """Write the data file `out`. Its vocabulary is the words seen over `word_threshold` times in training."""
    captions, out, features = Path(captions), Path(out), Path(features)
    given = {"train": train_list, "val": val_list, "test": test_list}
    lists = {name: Path(path) for name, path in given.items() if path is not None}
    if out.resolve() in {path.resolve() for path in (captions, features, *lists.values())}:
        raise InputError(f"{out} is one of the inputs. Choose another name for the prepared file.")

    notes: list[str] = []
    images = read_captions(captions)
    _require_distinct(images, captions)
    images = _with_captions(images, captions, notes)
    source = open_features(features)
    images = _with_features(images, source, features, notes)
    splits = split_images(images, lists, seed, notes)
    vocabulary = _learn_vocabulary(splits["train"], word_threshold)
    write_dataset(out, splits, vocabulary, source)
    return Prepared(
        images={name: len(split) for name, split in splits.items()},
        captions=sum(len(image.captions) for split in splits.values() for image in split),
        vocabulary=len(vocabulary),
        notes=notes,
    )


def _require_distinct(images: Sequence[CaptionedImage], path: Path) -> None:
    uses = Counter(key for image in images for key in dict.fromkeys(image.keys))
    if repeated := [key for key, count in uses.items() if count > 1]:
        raise InputError(f"{path} repeats images ({examples(repeated)}). Give each one entry and one name.")


def _with_captions(images: Sequence[CaptionedImage], path: Path, notes: list[str]) -> list[CaptionedImage]:
    """Drop captions without a word, which a batch could not tell from absent ones."""
    if blank := [image.name for image in images for caption in image.captions if not caption.words]:
        notes.append(f"Captions left out because they have no words: {len(blank)} (of {examples(blank)}).")
    images = [replace(image, captions=[c for c in image.captions if c.words]) for image in images]
    if bare := [image.name for image in images if not image.captions]:
        notes.append(f"Images left out because they have no caption: {len(bare)} ({examples(bare)}).")
    if len(bare) == len(images):
        raise InputError(f"{path} holds no captions. Check that it is the right file.")
    return [image for image in images if image.captions]


def _with_features(
    images: Sequence[CaptionedImage], source: FeatureSource, path: Path, notes: list[str]
) -> list[CaptionedImage]:
    matched = [image for image in images if image.key_in(source)]
    if not matched:
        raise InputError(
            f"No id in {path} ({examples(source.region_counts)}) names a captioned image "
            f"({examples(image.name for image in images)}). Use the images' file names or COCO ids."
        )
    if missing := [image.name for image in images if not image.key_in(source)]:
        notes.append(f"Images left out because they have no features: {len(missing)} ({examples(missing)}).")
    used = {image.key_in(source) for image in matched}
    if spare := [key for key in source.region_counts if key not in used]:
        notes.append(f"Features left out because they have no caption: {len(spare)} ({examples(spare)}).")
    return matched


def _learn_vocabulary(train: Sequence[CaptionedImage], threshold: int) -> Vocabulary:
    vocabulary = Vocabulary.from_captions((c.words for image in train for c in image.captions), threshold)
    if not vocabulary.words:
        raise InputError(
            f"No word occurs more than {threshold} times in the training captions. Lower the word threshold."
        )
    return vocabulary

"""`prepare`: from a user's captions, and features, photographs or boxes, to one data file."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nas_altcalc.display import Block, Displayed
from nas_altcalc.files import PathLike, Paths, as_paths
from nas_altcalc.files.outputs import check_output
from nas_altcalc.messages import InputError, Progress, collecting_notes, count_and_list, first_few, no_progress, note
from nas_altcalc.tasks.captioning.store import open_feature_files, write_dataset
from nas_altcalc.tasks.grounded.box_files import BoxFiles
from nas_altcalc.tasks.grounded.classes import Classes, Lexicon, classes_of, read_class_names
from nas_altcalc.tasks.grounded.proposals import Proposer, box_features, require_grid
from nas_altcalc.tasks.grounded.splits import SplitPlan
from nas_altcalc.tasks.images.caption_fields import ColumnChoice
from nas_altcalc.tasks.images.caption_files import read_captions
from nas_altcalc.tasks.images.captioned import CaptionedImage, match_by_number
from nas_altcalc.tasks.images.features import FeatureSet
from nas_altcalc.tasks.images.photos import EncoderSettings, photo_features, photos_in
from nas_altcalc.tasks.images.splits import without_copies
from nas_altcalc.tasks.images.tokenizers import CHARACTERS, tokenize_captions, tokenizer_named
from nas_altcalc.tasks.images.vocabulary import Vocabulary, WordVectors, read_glove


@dataclass(frozen=True)
class Prepared(Displayed):
    images: dict[str, int]  # per split
    captions: int
    vocabulary: int  # with the special tokens
    notes: list[str]  # what was left out or decided on the user's behalf

    @property
    def in_brief(self) -> str:
        sizes = ", ".join(f"{count:,} {name}" for name, count in self.images.items())
        return f"{sizes} images; {self.captions:,} captions; a vocabulary of {self.vocabulary:,}"

    def blocks(self) -> Iterable[Block | None]:
        return [f"Prepared {self.in_brief}.", *self.notes]


def prepare(
    captions: Paths,
    out: PathLike,
    *,
    features: Paths | None = None,
    images: PathLike | None = None,
    boxes: Paths | None = None,
    classes: PathLike | None = None,
    split: PathLike | None = None,
    hold_out: Mapping[str, str] | None = None,
    train_list: PathLike | None = None,
    val_list: PathLike | None = None,
    test_list: PathLike | None = None,
    image_column: str | None = None,
    caption_column: str | None = None,
    encoder: PathLike | None = None,
    grid: int | None = None,
    image_size: int | None = None,
    device: str | None = None,
    glove: PathLike | None = None,
    word_threshold: int = 5,
    seed: int = 0,
    encoding: str | None = None,
    tokenizer: str = "builtin",
    size_axis: str | None = None,
    progress: Progress = no_progress,
    force: bool = False,
) -> Prepared:
    """Write the data file `out`, from `features`, from the photographs in the folder `images`, or from `boxes` alone.

    `encoder` is the Hugging Face name or folder of the model that makes the features, or that made the given ones.
    `classes` is a file of the boxes' class names. `split` is "robust", "novel" or a published split file, and
    `hold_out` maps a Novel split's objects to their stand-ins.
    The vocabulary is the words seen over `word_threshold` times in training. `tokenizer` is "builtin",
    "characters" or "none", and every score on the file uses it. `encoding` is that of the text files, by default UTF-8.
    `size_axis` is "first" for features stored as [size, height, width].
    """
    out, caption_files, feature_files, box_files = Path(out), as_paths(captions), as_paths(features), as_paths(boxes)
    given_lists = {"train": train_list, "val": val_list, "test": test_list}
    lists = {name: Path(path) for name, path in given_lists.items() if path is not None}
    boxes_alone = not feature_files and images is None
    if (feature_files and images is not None) or (boxes_alone and not box_files):
        raise InputError("Give either --features or --images, and not both. With --boxes, neither is needed.")
    if classes is not None and not box_files:
        raise InputError("--classes names the classes of boxes. Add --boxes, or leave it out.")
    if tokenizer_named(tokenizer) == CHARACTERS and (box_files or split or hold_out):
        raise InputError("Objects are found in captions by their words. Segment the text, and use --tokenizer none.")
    if boxes_alone and (encoder or grid is not None or image_size is not None):
        raise InputError("--encoder, --grid and --image-size describe photographs or features. Add those.")
    if feature_files and not encoder and (grid is not None or image_size is not None):
        raise InputError("--grid and --image-size describe an encoder. Add --encoder, or leave them out.")
    plan = SplitPlan(split, hold_out, lists, seed, encoding)
    sources = [*caption_files, *feature_files, *box_files]
    others = [*lists.values(), *as_paths(glove), *as_paths(classes), *as_paths(split if plan.published else None)]
    output = check_output(out, "prepare", [*sources, *as_paths(images)], inputs=others, force=force)
    for path in sources + others:
        if not path.exists():
            raise InputError(f"Cannot read {path}: there is no such file. Check the path.")

    with collecting_notes() as notes:
        captioned = read_captions(caption_files, ColumnChoice(image_column, caption_column), encoding)
        captioned = tokenize_captions(captioned, tokenizer_named(tokenizer))
        if not captioned:
            raise InputError(f"{first_few(caption_files)} holds no captions. Check that it is the right file.")

        object_classes, objects = None, {}
        if box_files:
            files = BoxFiles(box_files, sizes_from={image.file for image in captioned}, encoding=encoding)
            named = files.classes() if classes is None else classes_of(read_class_names(Path(classes), encoding))
            object_classes = plan.with_stand_ins(named)
            objects = Proposer(files, object_classes).of_captioned(captioned)

        cache = out.with_name(f".{out.name}.features")
        held_out_images: set[str] = set()  # filled once the splits are known
        settings: EncoderSettings | None = None
        if images is not None:
            from nas_altcalc.tasks.images.photo_encoder import new_encoder  # imports torch

            photos, photo_encoder = photos_in(Path(images)), new_encoder(encoder, grid, image_size, device)
            feature_set = FeatureSet([photo_features(Path(images), photos, photo_encoder, cache, progress)])
            settings = photo_encoder.settings
        elif object_classes and boxes_alone:
            feature_set = FeatureSet([box_features(box_files[0], objects, object_classes, held_out_images)], progress)
        else:
            feature_sources, settings = open_feature_files(feature_files)
            feature_set = FeatureSet(feature_sources, progress, size_axis)
            if encoder:
                settings = _settings_that_made(feature_set, encoder, grid, image_size, device)
        feature_names = _match_features(captioned, feature_set, "features" if images is None else "photograph")
        pools_from_grid = bool(box_files) and not feature_set.has_boxes
        if pools_from_grid:
            require_grid(feature_set, feature_names.values(), from_encoder=settings is not None)
        feature_set.drops_padding = settings is None and not pools_from_grid  # a grid needs even its empty cells

        def digests(chosen: Sequence[CaptionedImage]) -> dict[str, bytes | None]:
            names = [feature_names[image.name] for image in chosen]
            _require_disk_space(out, names, feature_set)
            surveyed = {} if boxes_alone else feature_set.survey(names)  # different photographs may have the same box
            return {image.name: surveyed.get(feature_names[image.name]) for image in chosen}

        usable = [image for image in captioned if image.name in feature_names]
        splits, held_out = plan.apply(usable, object_classes, objects, digests)
        splits = without_copies(splits, digests)
        held_out_images.update(image.name for image in splits["val"] + splits["test"])

        training_words = (caption.words for image in splits["train"] for caption in image.captions)
        vocabulary = Vocabulary.from_captions(training_words, word_threshold, tokenizer)
        if not vocabulary.words:
            raise InputError(
                f"No word occurs more than {word_threshold} times in the training captions. Lower --word-threshold."
            )
        word_vectors, pretrained = (None, {}) if glove is None else _read_vectors(glove, vocabulary, object_classes)
        write_dataset(
            out,
            splits,
            feature_set,
            feature_names,
            vocabulary,
            word_vectors=word_vectors,
            encoder=settings,
            lexicon=Lexicon.of(object_classes, pretrained) if object_classes else None,
            objects=objects,
            boxes_as_features=boxes_alone,
            held_out=held_out,
        )
    output.record()
    if images is not None:
        shutil.rmtree(cache, ignore_errors=True)
    return Prepared(
        images={name: len(members) for name, members in splits.items()},
        captions=sum(len(image.captions) for members in splits.values() for image in members),
        vocabulary=len(vocabulary),
        notes=notes,
    )


def _settings_that_made(
    features: FeatureSet, encoder: PathLike, grid: int | None, image_size: int | None, device: str | None
) -> EncoderSettings:
    """Return the settings with which `encoder` gives features like these, for captioning new photographs."""
    from nas_altcalc.tasks.images.photo_encoder import matching_encoder  # imports torch

    counts = {layout.regions for layout in features.layouts.values()}
    if len(counts) > 1 or features.has_boxes:
        raise InputError(
            f"{features.label} holds a detector's regions or differing numbers of them, which an image encoder cannot "
            "imitate. Leave out --encoder, and give new images' features to `caption` with --features."
        )
    return matching_encoder(encoder, features.size, counts.pop(), grid, image_size, device).settings


def _match_features(images: Sequence[CaptionedImage], features: FeatureSet, kind: str) -> dict[str, str]:
    """Return the name that each image has in `features`, by its name in the captions."""
    by_number = match_by_number(features.layouts, images, features.label)
    if by_number is not None:
        image_of = {name: image.name for name, image in by_number.items()}
    else:
        image_of = {}
        for image in images:
            name = features.find(*image.names)
            if name is not None and image_of.setdefault(name, image.name) != image.name:
                raise InputError(
                    f"`{name}` in {features.label} could be {image_of[name]} or {image.name}. "
                    "Use the same names in both."
                )
    if not image_of:
        raise InputError(
            f"No id in {features.label} ({first_few(features.layouts)}) names a captioned image "
            f"({first_few(image.name for image in images)}). Use the images' file names or COCO ids."
        )
    feature_names = {image_name: name for name, image_name in image_of.items()}
    missing = [image for image in images if image.name not in feature_names]
    if missing:
        note(
            f"Images left out because they have no {kind}: {count_and_list(image.name for image in missing)}; "
            f"captions lost with them: {sum(len(image.captions) for image in missing):,}."
        )
    uncaptioned = [name for name in features.layouts if name not in image_of]
    if uncaptioned:
        note(f"Images in {features.label} left out because they have no caption: {count_and_list(uncaptioned)}.")
    return feature_names


def _require_disk_space(path: Path, names: Sequence[str], features: FeatureSet) -> None:
    """A full disk is better found now than after hours of extraction."""
    folder = next(folder for folder in path.absolute().parents if folder.exists())
    needed = sum(features.layouts[name].regions for name in names) * features.size * features.dtype.itemsize
    usage = shutil.disk_usage(folder)
    if usage.total and needed > usage.free:  # some network file systems report no size
        raise InputError(
            f"The features of {features.label} take {needed / 1e6:,.1f} MB, but {folder} has "
            f"{usage.free / 1e6:,.1f} MB free. Make room, or write to another disk."
        )


def _read_vectors(
    glove: PathLike, vocabulary: Vocabulary, classes: Classes | None
) -> tuple[WordVectors | None, dict[str, np.ndarray]]:
    """Return the vocabulary's vectors, and all that were found by word: a class's name may be in no caption."""
    name_words = [word for name in classes.names for word in name.singular.split(" ")] if classes else []
    pretrained = read_glove(Path(glove), [*vocabulary.words, *name_words])
    words = [word for word in vocabulary.words if word in pretrained]
    note(f"{glove} has vectors for {len(words):,} of the {len(vocabulary.words):,} words.")
    if not words:
        return None, pretrained
    ids = np.array(vocabulary.encode(words), dtype=np.int64)
    return WordVectors(ids, np.stack([pretrained[word] for word in words])), pretrained

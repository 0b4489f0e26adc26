"""From a user's captions, and features, photographs or boxes, to one prepared data file."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nas_altcalc.display.notebook import Block, Displayed
from nas_altcalc.files import PathLike, Paths, as_paths
from nas_altcalc.files.outputs import Output, check_output
from nas_altcalc.messages import InputError, Progress, collecting_notes, counted, examples, no_progress, note
from nas_altcalc.tasks.captioning.data.boxes.proposals import BoxFeatures, require_grid
from nas_altcalc.tasks.captioning.data.boxes.reading import read_objects
from nas_altcalc.tasks.captioning.data.boxes.splitting import SplitPlan
from nas_altcalc.tasks.captioning.data.copies import originals_of, without_copies
from nas_altcalc.tasks.captioning.data.features import FeatureSet
from nas_altcalc.tasks.captioning.data.images import CaptionedImage
from nas_altcalc.tasks.captioning.data.numbering import by_place
from nas_altcalc.tasks.captioning.data.photos.recipe import Recipe
from nas_altcalc.tasks.captioning.data.readers.captions import ColumnChoice, read_captions
from nas_altcalc.tasks.captioning.data.sources import EncoderChoice, features_of_files, features_of_photos
from nas_altcalc.tasks.captioning.data.store import Boxed, Contents, require_room, write_dataset
from nas_altcalc.tasks.captioning.data.tokenizers import CHARACTERS, tokenizer_named
from nas_altcalc.tasks.captioning.data.tokenizing import with_words
from nas_altcalc.tasks.captioning.data.vectors import starting_vectors
from nas_altcalc.tasks.captioning.data.vocabulary import Vocabulary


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
    given = {"train": train_list, "val": val_list, "test": test_list}
    lists = {name: Path(path) for name, path in given.items() if path is not None}
    if (feature_files and images is not None) or not (feature_files or images is not None or box_files):
        raise InputError("Give either --features or --images, and not both. With --boxes, neither is needed.")
    if classes is not None and not box_files:
        raise InputError("--classes names the classes of boxes. Add --boxes, or leave it out.")
    if tokenizer_named(tokenizer) == CHARACTERS and (box_files or split or hold_out):
        raise InputError("Objects are found in captions by their words. Segment the text, and use --tokenizer none.")
    plan = SplitPlan.of(split, hold_out, lists, seed, encoding)
    others = [*lists.values(), *as_paths(glove), *as_paths(classes), *as_paths(split if plan.published else None)]
    output = _check_paths(out, [*caption_files, *feature_files, *box_files], others, images, force)

    with collecting_notes() as notes:
        read = read_captions(caption_files, ColumnChoice(image_column, caption_column), encoding)
        if not (captioned := with_words(read, tokenizer_named(tokenizer))):
            raise InputError(f"{examples(caption_files)} holds no captions. Check that it is the right file.")
        named, objects = read_objects(box_files, classes, captioned, plan, encoding) if box_files else (None, {})
        choice = EncoderChoice(None if encoder is None else os.fspath(encoder), grid, image_size, device)
        cache, box_features = out.with_name(f".{out.name}.features"), None
        recipe: Recipe | None
        if images is not None:
            feature_set, recipe = features_of_photos(Path(images), choice, cache, progress)
        elif feature_files or named is None:
            feature_set, recipe = features_of_files(feature_files, choice, size_axis, progress)
        elif choice.name or grid is not None or image_size is not None:
            raise InputError("--encoder, --grid and --image-size describe photographs or features. Add those.")
        else:
            box_features = BoxFeatures(box_files[0], objects, named)
            feature_set, recipe = FeatureSet([box_features], progress), None
        feature_names = _match_features(captioned, feature_set, "features" if images is None else "photograph")
        if named and not box_features:
            require_grid(feature_set, feature_names.values(), recipe is not None)
        # A cell of a grid keeps its place even if it is empty.
        feature_set.drops_padding = recipe is None and (feature_set.has_boxes or not named)

        def originals(chosen: Sequence[CaptionedImage]) -> dict[str, str]:
            require_room(out, names := [feature_names[image.name] for image in chosen], feature_set)
            digests = {} if box_features else feature_set.survey(names)  # different photographs may have one box
            return originals_of({image.name: digests.get(feature_names[image.name]) for image in chosen})

        usable = [image for image in captioned if image.name in feature_names]
        splits, held_out = plan.apply(usable, named, objects, originals)
        splits = without_copies(splits, originals)
        if box_features:
            box_features.disguised = {image.name for image in splits["val"] + splits["test"]}
        vocabulary = _learn_vocabulary(splits["train"], word_threshold, tokenizer)
        vectors, lexicon = starting_vectors(glove, vocabulary, named)

        boxed = Boxed(lexicon, objects, as_features=box_features is not None) if lexicon else None
        write_dataset(out, Contents(splits, feature_set, feature_names, vocabulary, vectors, recipe, boxed, held_out))
    output.record()
    if images is not None:
        shutil.rmtree(cache, ignore_errors=True)
    return Prepared(
        images={name: len(members) for name, members in splits.items()},
        captions=sum(len(image.captions) for members in splits.values() for image in members),
        vocabulary=len(vocabulary),
        notes=notes,
    )


def _check_paths(out: Path, sources: list[Path], others: list[Path], images: PathLike | None, force: bool) -> Output:
    """Before any long reading."""
    output = check_output(out, "prepare", [*sources, *as_paths(images)], inputs=others, force=force)
    for path in sources + others:
        if not path.exists():
            raise InputError(f"Cannot read {path}: there is no such file. Check the path.")
    return output


def _match_features(images: Sequence[CaptionedImage], features: FeatureSet, kind: str) -> dict[str, str]:
    """What `features` calls each image that it has, by the image's name."""
    placed = by_place(features.layouts, images, features.label)
    owners = {name: image.name for name, image in (placed or {}).items()}
    for image in images if placed is None else ():
        if (name := features.find(*image.names)) is not None and owners.setdefault(name, image.name) != image.name:
            raise InputError(
                f"`{name}` in {features.label} could be {owners[name]} or {image.name}. Use the same names in both."
            )
    if not owners:
        raise InputError(
            f"No id in {features.label} ({examples(features.layouts)}) names a captioned image "
            f"({examples(image.name for image in images)}). Use the images' file names or COCO ids."
        )
    matched = {owner: name for name, owner in owners.items()}
    if missing := [image for image in images if image.name not in matched]:
        note(
            f"Images left out because they have no {kind}: {counted(image.name for image in missing)}; "
            f"captions lost with them: {sum(len(image.captions) for image in missing):,}."
        )
    if spare := [name for name in features.layouts if name not in owners]:
        note(f"Images in {features.label} left out because they have no caption: {counted(spare)}.")
    return matched


def _learn_vocabulary(train: Sequence[CaptionedImage], threshold: int, tokenizer: str) -> Vocabulary:
    vocabulary = Vocabulary.from_captions((c.words for image in train for c in image.captions), threshold, tokenizer)
    if not vocabulary.words:
        raise InputError(
            f"No word occurs more than {threshold} times in the training captions. Lower --word-threshold."
        )
    return vocabulary

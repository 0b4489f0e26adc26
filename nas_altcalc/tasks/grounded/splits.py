"""`--split`: the Robust split, which tests unseen pairs of objects, and the Novel split, which tests unseen objects.

Each is read from Neural Baby Talk's published file, or built from the captions and boxes.
"""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from itertools import combinations
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from typing_extensions import TypedDict

from nas_altcalc.files import PathLike
from nas_altcalc.files.text import UTF8_ONLY, parse_json, read_text, validated
from nas_altcalc.messages import InputError, count_and_list, note
from nas_altcalc.tasks.grounded.classes import Classes, inflect, plain_name
from nas_altcalc.tasks.grounded.proposals import ImageObjects
from nas_altcalc.tasks.images.captioned import CaptionedImage, index_images
from nas_altcalc.tasks.images.splits import Digests, Splits, group_by_split, split_images
from nas_altcalc.tasks.splits import hash_fraction

Pair = tuple[int, int]  # of class ids, the lower first
SplitIds = dict[str, list[int | str]]

_HELD_OUT_SHARE = 15_000 / 123_287  # as on COCO
_VALIDATION_SHARE = 0.3

# Hendricks et al.'s objects, each with Lu et al.'s stand-in, and the other words that count as a mention.
STAND_INS = {
    "bottle": "cup",
    "bus": "car",
    "couch": "chair",
    "microwave": "oven",
    "pizza": "cake",
    "racket": "baseball bat",
    "suitcase": "handbag",
    "zebra": "horse",
}
_SYNONYMS = {"couch": ["sofa"], "racket": ["racquet"], "suitcase": ["luggage"]}

_ROBUST_KEYS = {"train": "train_id", "val": "val_id", "test": "test_id"}
# The Novel file's `val` and `test` hold only those images of these halves that mention a held-out object.
_NOVEL_KEYS = {"train": "train", "val": "val_train", "test": "test_train"}


class HeldOut(BaseModel):
    """The objects or pairs that training never saw."""

    objects: dict[str, list[str]] = {}  # each with all the forms that mention it
    pairs: dict[str, list[Pair]] = {}  # those of each validation and test image, by its id as text

    def objects_in(self, words: Sequence[str]) -> set[str]:
        text = f" {' '.join(words)} "
        return {name for name, forms in self.objects.items() if any(f" {form} " in text for form in forms)}


class SplitPlan:
    """The options of `prepare` that decide the splits, checked before any long reading."""

    def __init__(
        self,
        split: PathLike | None,
        hold_out: Mapping[str, str] | None,
        lists: Mapping[str, Path],
        seed: int,
        encoding: str | None,
    ) -> None:
        self._lists, self._seed, self._encoding = lists, seed, encoding
        self._kind = "novel" if hold_out else None
        self.published: SplitIds = {}
        if str(split).lower() in ("robust", "novel"):
            self._kind = str(split).lower()
        elif split is not None:
            self._kind, self.published = read_split_file(Path(split))
        if hold_out and (self._kind != "novel" or self.published):
            raise InputError("--hold-out names the objects of a Novel split that is built here. Use --split novel.")
        if lists and (self.published or self._kind == "robust"):
            raise InputError(f"--split {split} decides every image's split. Leave out --{next(iter(lists))}-list.")
        stand_ins = (hold_out or STAND_INS) if self._kind == "novel" else {}
        self._stand_ins = {plain_name(name): stand_in for name, stand_in in stand_ins.items()}

    def with_stand_ins(self, classes: Classes) -> Classes:
        stand_ins = {
            _held_out_class(name, classes): classes.id_of(stand_in, f"The stand-in for `{name}` is")
            for name, stand_in in self._stand_ins.items()
        }
        unseen = [classes.labels[stand_in] for stand_in in stand_ins.values() if stand_in in stand_ins]
        if unseen:
            raise InputError(f"`{unseen[0]}` is held out, so it cannot be a stand-in. Name a class that training sees.")
        return Classes(labels=classes.labels, names=classes.names, stand_ins=stand_ins)

    def apply(
        self,
        images: Sequence[CaptionedImage],
        classes: Classes | None,
        objects: Mapping[str, ImageObjects],
        digests: Digests,
    ) -> tuple[Splits, HeldOut | None]:
        if self._kind == "robust":
            return self._robust(images, classes, objects)
        if self.published:
            splits = self._published_splits(images)
        else:
            splits = split_images(images, self._lists, self._seed, self._encoding, digests)
        return self._novel(splits) if self._kind == "novel" else (splits, None)

    def _novel(self, splits: Splits) -> tuple[Splits, HeldOut]:
        held_out = HeldOut(objects={name: _mention_forms(name) for name in self._stand_ins})
        kept, dropped = [], []
        for image in splits["train"]:
            if any(held_out.objects_in(caption.words) for caption in image.captions):
                dropped.append(image.name)
            else:
                kept.append(image)
        if not kept:
            raise InputError("Every training image mentions a held-out object. Hold out rarer ones.")
        if dropped:
            note(f"Training images left out because they mention a held-out object: {count_and_list(dropped)}.")
        return splits | {"train": kept}, held_out

    def _robust(
        self, images: Sequence[CaptionedImage], classes: Classes | None, objects: Mapping[str, ImageObjects]
    ) -> tuple[Splits, HeldOut | None]:
        if classes is None:
            if not self.published:
                raise InputError("A Robust split is built from the objects that images show. Add --boxes.")
            note("Without --boxes the held-out pairs are not known, so there will be no Robust accuracy.")
            return self._published_splits(images), None
        named = {}  # the classes that each image both shows and mentions
        for image in images:
            mentioned = {class_id for caption in image.captions for class_id in classes.mentioned(caption.words)}
            named[image.name] = objects[image.name].present & mentioned
        if self.published:
            splits = self._published_splits(images)
            # The file does not list its pairs. They are those that no training image has.
            seen = {pair for image in splits["train"] for pair in pairs_of(named[image.name])}
            pairs = {pair for class_ids in named.values() for pair in pairs_of(class_ids)} - seen
        else:
            pairs = rare_pairs(named)
            if not pairs:
                raise InputError("No pair of objects is rare enough to hold out. A Robust split needs more images.")
            chosen = robust_splits(named, pairs, self._seed)
            splits = group_by_split(images, [chosen[image.name] for image in images])
        note(f"Pairs of objects held out: {len(pairs):,}.")
        tested = splits["val"] + splits["test"]
        by_image = {str(image.id): sorted(pairs.intersection(pairs_of(named[image.name]))) for image in tested}
        return splits, HeldOut(pairs={id_: image_pairs for id_, image_pairs in by_image.items() if image_pairs})

    def _published_splits(self, images: Sequence[CaptionedImage]) -> Splits:
        index, absent = index_images(images), []
        chosen: dict[str, str] = {}
        for split, ids in self.published.items():
            for id_ in ids:
                image = index.find(id_)
                if image is None:
                    absent.append(id_)
                elif chosen.setdefault(image.name, split) != split:
                    raise InputError(f"The split file has {id_} in both `{chosen[image.name]}` and `{split}`. Fix it.")
        if not chosen:
            raise InputError("No id in the split file names a captioned image. Give captions with COCO's ids.")
        if absent:
            note(f"Images of the split file that lack captions or features: {count_and_list(absent)}.")
        return group_by_split(images, [chosen.get(image.name) for image in images])


def _mention_forms(name: str) -> list[str]:
    synonyms = map(inflect, [name, *_SYNONYMS.get(name, [])])
    return list(dict.fromkeys(form for synonym in synonyms for form in (synonym.singular, *synonym.plurals)))


def _held_out_class(name: str, classes: Classes) -> int:
    """The name may be the end of a label: COCO's class for `racket` is `tennis racket`."""
    longer = [label for label in classes.labels if label.endswith(f" {name}")]
    label = longer[0] if len(longer) == 1 and name not in classes.labels else name
    return classes.id_of(label, "The held-out object is")


def pairs_of(class_ids: Set[int]) -> list[Pair]:
    return list(combinations(sorted(class_ids), 2))


def rare_pairs(named: Mapping[str, Set[int]]) -> set[Pair]:
    """Choose the pairs to hold out, from each image's classes: the rarest, as long as no class loses over half."""
    pair_counts = Counter(pair for class_ids in named.values() for pair in pairs_of(class_ids))
    class_counts = Counter(class_id for class_ids in named.values() for class_id in class_ids)
    lost = Counter[int]()  # an image counts once for each of its held-out pairs
    held_out, total = set(), 0
    for pair, count in sorted(pair_counts.items(), key=lambda item: (item[1], item[0])):
        if total > _HELD_OUT_SHARE * len(named):
            break
        if all(lost[class_id] + count <= class_counts[class_id] / 2 for class_id in pair):
            held_out.add(pair)
            total += count
            lost.update(dict.fromkeys(pair, count))
    return held_out


def robust_splits(named: Mapping[str, Set[int]], held_out: Set[Pair], seed: int) -> dict[str, str]:
    """Return each image's split. Those with a held-out pair are shuffled into validation and test."""
    tested = [image for image, class_ids in named.items() if not held_out.isdisjoint(pairs_of(class_ids))]
    tested.sort(key=lambda image: hash_fraction(image, seed))
    cut = round(_VALIDATION_SHARE * len(tested))
    return dict.fromkeys(named, "train") | dict.fromkeys(tested[:cut], "val") | dict.fromkeys(tested[cut:], "test")


class _RobustEntry(TypedDict):
    img_id: int | str


def read_split_file(path: Path) -> tuple[str, SplitIds]:
    """Return a published file's kind, "robust" or "novel", and the image ids of each split."""
    if not path.is_file():
        raise InputError(f"--split takes robust, novel or a published split file, and there is no file {path}.")
    content = parse_json(read_text(path, UTF8_ONLY), path)
    keys = content.keys() if isinstance(content, Mapping) else set()
    if keys >= set(_ROBUST_KEYS.values()):
        lists = {key: content[key] for key in _ROBUST_KEYS.values()}
        entries = validated(dict[str, list[_RobustEntry]], lists, str(path), "lists of objects with `img_id`")
        return "robust", {split: [entry["img_id"] for entry in entries[key]] for split, key in _ROBUST_KEYS.items()}
    if keys >= set(_NOVEL_KEYS.values()):
        sets = {key: content[key] for key in _NOVEL_KEYS.values()}
        members = validated(dict[str, dict[str, Any]], sets, str(path), "objects whose keys are image ids")
        return "novel", {split: list(members[key]) for split, key in _NOVEL_KEYS.items()}
    raise InputError(
        f"{path} is neither split_robust_coco.json (with {', '.join(_ROBUST_KEYS.values())}) nor split_noc_coco.json "
        f"(with {', '.join(_NOVEL_KEYS.values())}). For a split of your own, use --train-list and the others."
    )

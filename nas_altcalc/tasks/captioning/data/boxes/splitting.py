"""Applying `--split`: a published Robust or Novel split, or one built from the captions and boxes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nas_altcalc.files import PathLike
from nas_altcalc.messages import InputError, counted, note
from nas_altcalc.tasks.captioning.data.boxes.classes import Classes
from nas_altcalc.tasks.captioning.data.boxes.held_out import (
    STAND_INS,
    SYNONYMS,
    HeldOut,
    pairs_of,
    rare_pairs,
    robust_splits,
)
from nas_altcalc.tasks.captioning.data.boxes.naming import inflected, plain_name
from nas_altcalc.tasks.captioning.data.boxes.proposals import ImageObjects, class_named
from nas_altcalc.tasks.captioning.data.copies import Originals, Splits
from nas_altcalc.tasks.captioning.data.images import CaptionedImage, index_images
from nas_altcalc.tasks.captioning.data.readers.split_files import SplitKind, read_split_file
from nas_altcalc.tasks.captioning.data.splitting import group_by_split, split_images
from nas_altcalc.tasks.data_file import SPLITS


@dataclass(frozen=True)
class SplitPlan:
    kind: SplitKind | None
    published: Mapping[str, Sequence[int | str]] | None
    stand_ins: Mapping[str, str]  # by held-out object
    lists: Mapping[str, Path]
    seed: int
    encoding: str | None  # of the lists

    @classmethod
    def of(
        cls,
        split: PathLike | None,
        hold_out: Mapping[str, str] | None,
        lists: Mapping[str, Path],
        seed: int,
        encoding: str | None,
    ) -> Self:
        kind: SplitKind | None = "novel" if hold_out else None
        published = None
        if str(split).lower() in ("robust", "novel"):
            kind = "robust" if str(split).lower() == "robust" else "novel"
        elif split is not None:
            if not Path(split).is_file():
                raise InputError(
                    f"--split takes robust, novel or a published split file, and there is no file {split}."
                )
            kind, published = read_split_file(Path(split))
        if hold_out and (kind != "novel" or published):
            raise InputError("--hold-out names the objects of a Novel split that is built here. Use --split novel.")
        if lists and (published or kind == "robust"):
            raise InputError(f"--split {split} decides every image's split. Leave out --{next(iter(lists))}-list.")
        stand_ins = (hold_out or STAND_INS) if kind == "novel" else {}
        return cls(
            kind, published, {plain_name(name): other for name, other in stand_ins.items()}, lists, seed, encoding
        )

    def with_stand_ins(self, classes: Classes) -> Classes:
        pairs = {
            _class_ending_in(name, classes): class_named(other, classes, f"The stand-in for `{name}` is")
            for name, other in self.stand_ins.items()
        }
        if unseen := [classes.labels[kind] for kind in pairs.values() if kind in pairs]:
            raise InputError(f"`{unseen[0]}` is held out, so it cannot be a stand-in. Name a class that training sees.")
        return Classes(labels=classes.labels, names=classes.names, stand_ins=pairs)

    def apply(
        self,
        images: Sequence[CaptionedImage],
        classes: Classes | None,
        objects: Mapping[str, ImageObjects],
        originals: Originals,
    ) -> tuple[Splits, HeldOut | None]:
        if self.kind == "robust":
            return self._robust(images, classes, objects)
        if self.published:
            splits = self._published(images)
        else:
            splits = split_images(images, self.lists, self.seed, self.encoding, originals)
        if self.kind is None:
            return splits, None
        held_out = HeldOut(objects={name: _forms(name) for name in self.stand_ins})
        leaving = {
            image.name: None
            for image in splits["train"]
            if any(held_out.objects_in(caption.words) for caption in image.captions)
        }
        if len(leaving) == len(splits["train"]):
            raise InputError("Every training image mentions a held-out object. Hold out rarer ones.")
        if leaving:
            note(f"Training images left out because they mention a held-out object: {counted(leaving)}.")
        return splits | {"train": [image for image in splits["train"] if image.name not in leaving]}, held_out

    def _robust(
        self,
        images: Sequence[CaptionedImage],
        classes: Classes | None,
        objects: Mapping[str, ImageObjects],
    ) -> tuple[Splits, HeldOut | None]:
        if classes is None:
            if not self.published:
                raise InputError("A Robust split is built from the objects that images show. Add --boxes.")
            note("Without --boxes the held-out pairs are not known, so there will be no Robust accuracy.")
            return self._published(images), None
        named = {
            image.name: objects[image.name].present
            & {kind for caption in image.captions for kind in classes.mentioned(caption.words)}
            for image in images
        }
        if self.published:
            splits = self._published(images)
            # The file does not list its pairs. They are those that no training image has.
            seen = {pair for image in splits["train"] for pair in pairs_of(named[image.name])}
            pairs = {pair for kinds in named.values() for pair in pairs_of(kinds)} - seen
        else:
            if not (pairs := rare_pairs(named)):
                raise InputError("No pair of objects is rare enough to hold out. A Robust split needs more images.")
            chosen = robust_splits(named, pairs, self.seed)
            splits = group_by_split(images, [chosen[image.name] for image in images])
        note(f"Pairs of objects held out: {len(pairs):,}.")
        tested = splits["val"] + splits["test"]
        by_image = {str(image.id): sorted(pairs.intersection(pairs_of(named[image.name]))) for image in tested}
        return splits, HeldOut(pairs={id_: own for id_, own in by_image.items() if own})

    def _published(self, images: Sequence[CaptionedImage]) -> Splits:
        assert self.published
        index, chosen, absent = index_images(images), dict[str, str](), []
        for split in SPLITS:
            for id_ in self.published[split]:
                if (image := index.find(id_)) is None:
                    absent.append(id_)
                elif chosen.setdefault(image.name, split) != split:
                    raise InputError(f"The split file has {id_} in both `{chosen[image.name]}` and `{split}`. Fix it.")
        if not chosen:
            raise InputError("No id in the split file names a captioned image. Give captions with COCO's ids.")
        if absent:
            note(f"Images of the split file that lack captions or features: {counted(absent)}.")
        return group_by_split(images, [chosen.get(image.name) for image in images])


def _forms(name: str) -> list[str]:
    names = map(inflected, [name, *SYNONYMS.get(name, [])])
    return list(dict.fromkeys(form for name in names for form in (name.singular, *name.plurals)))


def _class_ending_in(name: str, classes: Classes) -> int:
    """COCO's class for `racket` is `tennis racket`."""
    ending = [label for label in classes.labels if label.endswith(f" {name}")]
    label = ending[0] if len(ending) == 1 and name not in classes.labels else name
    return class_named(label, classes, "The held-out object is")

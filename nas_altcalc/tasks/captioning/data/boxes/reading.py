"""The classes and each captioned image's objects, from the files that `prepare` is given."""

from collections.abc import Sequence
from pathlib import Path

from nas_altcalc.files import PathLike
from nas_altcalc.messages import InputError, counted, examples, note
from nas_altcalc.tasks.captioning.data.boxes.classes import Classes
from nas_altcalc.tasks.captioning.data.boxes.naming import classes_of, read_class_names
from nas_altcalc.tasks.captioning.data.boxes.proposals import ImageObjects, Proposing, classes_in
from nas_altcalc.tasks.captioning.data.boxes.splitting import SplitPlan
from nas_altcalc.tasks.captioning.data.images import CaptionedImage
from nas_altcalc.tasks.captioning.data.readers.boxes import BoxFiles


def read_objects(
    paths: Sequence[Path],
    names: PathLike | None,
    images: Sequence[CaptionedImage],
    plan: SplitPlan,
    encoding: str | None,
) -> tuple[Classes, dict[str, ImageObjects]]:
    files = BoxFiles(paths, sizes_from={image.file for image in images}, encoding=encoding)
    classes = plan.with_stand_ins(
        classes_in(files) if names is None else classes_of(read_class_names(Path(names), encoding))
    )
    proposing = Proposing(files, classes)
    objects = {image.name: proposing.of(files.find(*image.names)) for image in images}
    bare = [name for name, found in objects.items() if not len(found.proposals)]
    if len(bare) == len(images):
        raise InputError(
            f"No box in {examples(paths)} is of a captioned image ({examples(bare)}). "
            "Use the images' file names or COCO ids."
        )
    if bare:
        note(f"Images kept although they have no box: {counted(bare)}.")
    return classes, objects

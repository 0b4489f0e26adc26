"""The boxes of new images, for a trained model's classes."""

from collections.abc import Sequence
from pathlib import Path

from nas_altcalc.messages import InputError, examples
from nas_altcalc.tasks.captioning.data.boxes.classes import Classes
from nas_altcalc.tasks.captioning.data.boxes.proposals import BoxFeatures, ImageObjects, Proposing
from nas_altcalc.tasks.captioning.data.features import FeatureSet
from nas_altcalc.tasks.captioning.data.names import is_file_name
from nas_altcalc.tasks.captioning.data.photos.pixels import open_photo
from nas_altcalc.tasks.captioning.data.readers.boxes import BoxFiles


class FoundObjects:
    def __init__(self, paths: Sequence[Path], classes: Classes) -> None:
        self._paths, self._classes = paths, classes
        self._files = BoxFiles(paths)
        self._proposing = Proposing(self._files, classes)

    def of(self, name: str) -> ImageObjects:
        """A photograph gives its own size where the files do not."""
        if (image := self._files.find(name)) is None:
            raise InputError(
                f"{examples(self._paths)} does not list the image {name}. Add it, with no boxes if it shows no object."
            )
        if image.size is None and is_file_name(name) and Path(name).is_file():
            image.size = open_photo(Path(name)).size
        return self._proposing.of(image)

    def as_features(self, picked: Sequence[Path]) -> FeatureSet:
        """Of the picked images, or else of all."""
        names = list(map(str, picked)) or [image.name for image in self._files.images]
        source = BoxFeatures(self._paths[0], {name: self.of(name) for name in names}, self._classes)
        source.disguised = set(names)
        return FeatureSet([source])

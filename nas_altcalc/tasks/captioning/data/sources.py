"""The two ways to features, from files and from photographs, each with the recipe that would make more."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from nas_altcalc.messages import InputError, Progress
from nas_altcalc.tasks.captioning.data.features import FeatureSet
from nas_altcalc.tasks.captioning.data.photos.extraction import DEFAULT_ENCODER, PhotoFolder, photos_in
from nas_altcalc.tasks.captioning.data.photos.recipe import Recipe
from nas_altcalc.tasks.captioning.data.readers.features import open_features
from nas_altcalc.tasks.captioning.data.readers.features.prepared import PreparedFeatures

if TYPE_CHECKING:
    from nas_altcalc.tasks.captioning.data.photos.encoder import PhotoEncoder


class EncoderChoice(NamedTuple):
    """What the user asked for."""

    name: str | None = None
    grid: int | None = None
    image_size: int | None = None
    device: str | None = None

    def load(self, regions: int | None = None) -> "PhotoEncoder":
        from nas_altcalc.tasks.captioning.data.photos.encoder import PhotoEncoder  # imports torch

        return PhotoEncoder.named(
            self.name or DEFAULT_ENCODER,
            grid=self.grid,
            image_size=self.image_size,
            regions=regions,
            device=self.device,
        )

    def imitating(self, size: int, regions: int | None) -> "PhotoEncoder":
        """The encoder that is said to have made features of this layout."""
        encoder = self.load(regions)
        if encoder.size != size:
            raise InputError(
                f"{self.name} gives features {encoder.size} wide, but those of the data are {size} wide. "
                "Name the encoder that made them."
            )
        return encoder


def features_of_photos(
    folder: Path, choice: EncoderChoice, cache: Path, progress: Progress
) -> tuple[FeatureSet, Recipe]:
    photos = photos_in(folder)
    encoder = choice.load()
    return FeatureSet([PhotoFolder(folder, photos, encoder, cache, progress)]), encoder.recipe


def features_of_files(
    paths: Sequence[Path], choice: EncoderChoice, size_axis: str | None, progress: Progress
) -> tuple[FeatureSet, Recipe | None]:
    if not choice.name and (choice.grid is not None or choice.image_size is not None):
        raise InputError("--grid and --image-size describe an encoder. Add --encoder, or leave them out.")
    sources = [open_features(path) for path in paths]
    features = FeatureSet(sources, progress, size_axis)
    if not choice.name:
        recipes = {source.encoder if isinstance(source, PreparedFeatures) else None for source in sources}
        return features, recipes.pop() if len(recipes) == 1 else None
    counts = {layout.regions for layout in features.layouts.values()}
    if len(counts) > 1 or features.has_boxes:
        raise InputError(
            f"{features.label} holds a detector's regions or differing numbers of them, which an image encoder cannot "
            "imitate. Leave out --encoder, and give new images' features to `caption` with --features."
        )
    return features, choice.imitating(features.size, counts.pop()).recipe

"""A data set as training sees it, wherever it is stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from nas_altcalc.files.watching import Watch
from nas_altcalc.messages import InputError, suggest
from nas_altcalc.migrations import FIRST_MAX_WORDS
from nas_altcalc.routing import DataSizes
from nas_altcalc.tasks.captioning.data.boxes.classes import Classes
from nas_altcalc.tasks.captioning.data.boxes.grounded import Grounded, Lexicon
from nas_altcalc.tasks.captioning.data.boxes.held_out import HeldOut
from nas_altcalc.tasks.captioning.data.encoded import EncodedCaptions
from nas_altcalc.tasks.captioning.data.images import CaptionedImage
from nas_altcalc.tasks.captioning.data.photos.recipe import Recipe
from nas_altcalc.tasks.captioning.data.regions import Regions
from nas_altcalc.tasks.captioning.data.vocabulary import Vocabulary, WordVectors
from nas_altcalc.tasks.data_file import SPLITS
from nas_altcalc.tasks.ragged import Indices


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    ids: list[int | str]  # the COCO id where there is one, else the file name
    references: list[list[str]]  # each image's captions as they were written
    encoded: EncodedCaptions
    regions: Regions
    vocabulary: Vocabulary
    boxes: Regions | None = None  # rows of left, top, right, bottom, as fractions of the image
    grounded: Grounded | None = None
    places: list[int | None] | None = None  # as in `CaptionedImage`

    @classmethod
    def of(cls, images: Sequence[CaptionedImage], regions: Regions, vocabulary: Vocabulary) -> Self:
        words = [[caption.words for caption in image.captions] for image in images]
        return cls(
            ids=[image.id for image in images],
            references=[[caption.text for caption in image.captions] for image in images],
            encoded=EncodedCaptions.encode(words, vocabulary),
            regions=regions,
            vocabulary=vocabulary,
            places=[image.place for image in images] if images and images[0].place is not None else None,
        )

    def __len__(self) -> int:
        return len(self.ids)

    def features(self, indices: Indices) -> tuple[np.ndarray, np.ndarray | None]:
        """Unscaled float32 [images, regions, size], and the mask of valid regions unless all are valid."""
        return self.regions.batch(indices)

    def captions(self, indices: Indices, max_words: int, grounded: bool = False) -> np.ndarray:
        """int64 [images, per_image, words] without START or END, zero-padded as far as this batch needs."""
        return self._targets(grounded).batch(indices, max_words)

    def token_counts(self, max_words: int, grounded: bool = False) -> np.ndarray:
        """int64 [vocabulary]: how often each token is a target once captions are cut, END included."""
        return self._targets(grounded).token_counts(max_words, len(self.vocabulary))

    def _targets(self, grounded: bool) -> EncodedCaptions:
        """A grounded head learns the captions with their visual steps."""
        return self.grounded.steps if grounded and self.grounded else self.encoded


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str  # for messages
    vocabulary: Vocabulary
    feature_size: int
    feature_scale: float  # multiplying by it gives the training features unit variance
    digest: str  # a hash of features, captions, splits and vocabulary
    sizes: dict[str, int]  # images per split
    load: Callable[[str], Split] = field(repr=False)
    regions_per_image: int | None = None  # where all images have equally many
    encoder: Recipe | None = None  # how a new photograph would become features, if that is known
    word_vectors: WordVectors | None = field(default=None, repr=False)
    lexicon: Lexicon | None = field(default=None, repr=False)  # with boxes
    boxes_as_features: bool = False  # whether each region is a box's class and geometry
    held_out: HeldOut | None = field(default=None, repr=False)  # of a Robust or a Novel split
    usual_words: int = FIRST_MAX_WORDS  # the value of `max_words: auto`
    true_boxes: bool = False  # whether the proposals are ground truth, and not a detector's
    watch: Watch | None = field(default=None, repr=False)  # on the file that the features are read from
    _loaded: dict[str, Split] = field(default_factory=dict, init=False, repr=False)

    @property
    def score_name(self) -> str:
        """Published scores used a detector, and ground truth gives away what an image shows."""
        return "CIDEr (with ground-truth boxes)" if self.true_boxes else "CIDEr"

    @property
    def classes(self) -> Classes | None:
        return self.lexicon.classes if self.lexicon else None

    @property
    def dimensions(self) -> DataSizes:
        sizes = DataSizes(len(self.vocabulary), self.feature_size)
        return sizes._replace(classes=len(self.classes.labels)) if self.classes else sizes

    def require_boxes(self) -> Lexicon:
        if self.lexicon is None:
            raise InputError(f"The grounded head needs boxes, and {self.name} has none. Prepare data with --boxes.")
        return self.lexicon

    def split(self, name: str) -> Split:
        """A split is read when first asked for, so training never touches the test images."""
        if name not in SPLITS:
            raise InputError(f"There is no split `{name}`. {suggest(name, SPLITS)}")
        if not self.sizes[name]:
            raise InputError(f"{self.name} has no `{name}` images. Prepare it again with --{name}-list.")
        if name not in self._loaded:
            self._loaded[name] = self.load(name)
        return self._loaded[name]

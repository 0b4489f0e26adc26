"""A captioning data set as training sees it, wherever it is stored."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from nas_altcalc.files.hdf5 import Watch
from nas_altcalc.messages import InputError, did_you_mean
from nas_altcalc.routing import DataSizes
from nas_altcalc.tasks.data_file import SPLITS, Indices
from nas_altcalc.tasks.grounded.classes import Classes, Lexicon
from nas_altcalc.tasks.grounded.proposals import ProposalTable
from nas_altcalc.tasks.grounded.splits import HeldOut
from nas_altcalc.tasks.images.captioned import CaptionedImage
from nas_altcalc.tasks.images.features import Regions
from nas_altcalc.tasks.images.photos import EncoderSettings
from nas_altcalc.tasks.images.tokenizers import BUILTIN
from nas_altcalc.tasks.images.vocabulary import EncodedCaptions, Vocabulary, WordVectors

MIN_USUAL_WORDS = 16  # `max_words: auto` is never less. It is also the length of a model that recorded none.


class Grounded(NamedTuple):
    """What a split holds for the grounded head."""

    proposals: ProposalTable
    steps: EncodedCaptions  # the captions, with a visual step for each mention of a boxed object


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    ids: list[int | str]  # the COCO id where there is one, else the file name
    references: list[list[str]]  # each image's captions as they were written
    encoded: EncodedCaptions
    regions: Regions
    vocabulary: Vocabulary
    boxes: Regions | None = None  # rows of left, top, right, bottom, as fractions of the image
    grounded: Grounded | None = None
    numbers: list[int | None] | None = None  # each image's `CaptionedImage.number`

    @classmethod
    def of(cls, images: Sequence[CaptionedImage], regions: Regions, vocabulary: Vocabulary) -> Self:
        word_ids = [[vocabulary.encode(caption.words) for caption in image.captions] for image in images]
        return cls(
            ids=[image.id for image in images],
            references=[[caption.text for caption in image.captions] for image in images],
            encoded=EncodedCaptions.of_ids(word_ids),
            regions=regions,
            vocabulary=vocabulary,
            numbers=[image.number for image in images] if images and images[0].number is not None else None,
        )

    def __len__(self) -> int:
        return len(self.ids)

    def features(self, indices: Indices) -> tuple[np.ndarray, np.ndarray | None]:
        """Return unscaled float32 [images, regions, size], and the mask of valid regions unless all are valid."""
        return self.regions.batch(indices)

    def captions(self, indices: Indices, max_words: int, grounded: bool = False) -> np.ndarray:
        """Return int64 [images, captions, words] without START or END, zero-padded as far as this batch needs."""
        return self._targets(grounded).batch(indices, max_words)

    def token_counts(self, max_words: int, grounded: bool = False) -> np.ndarray:
        """Return how often each token is a target once captions are cut, END included."""
        return self._targets(grounded).token_counts(max_words, len(self.vocabulary))

    def _targets(self, grounded: bool) -> EncodedCaptions:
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
    encoder: EncoderSettings | None = None  # how a new photograph would become features, if that is known
    word_vectors: WordVectors | None = field(default=None, repr=False)
    lexicon: Lexicon | None = field(default=None, repr=False)  # if the data has boxes
    boxes_as_features: bool = False  # whether each region is a box's class and geometry
    held_out: HeldOut | None = field(default=None, repr=False)  # of a Robust or a Novel split
    usual_words: int = MIN_USUAL_WORDS  # the value of `max_words: auto`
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
        """Read a split when it is first asked for, so that training never touches the test images."""
        require_split_name(name)
        if not self.sizes[name]:
            raise InputError(f"{self.name} has no `{name}` images. Prepare it again with --{name}-list.")
        if name not in self._loaded:
            self._loaded[name] = self.load(name)
        return self._loaded[name]


def require_split_name(name: str) -> None:
    if name not in SPLITS:
        raise InputError(f"There is no split `{name}`. {did_you_mean(name, SPLITS)}")


def usual_words(word_offsets: np.ndarray) -> int:
    """Return the length that nearly all captions stay within. The longest may be a stray page of text."""
    return max(int(np.quantile(np.diff(word_offsets), 0.99, method="higher")), MIN_USUAL_WORDS)


def feature_scale(train: Split) -> float:
    """Return one over the standard deviation of all feature values, or 1 if they are all equal."""
    count, total, squares = 0, 0.0, 0.0
    for index in range(len(train)):
        values = train.regions.of_image(index).astype(np.float64)
        count += values.size
        total += values.sum()
        squares += np.square(values).sum()
    variance = (squares - total**2 / count) / count
    is_rounding_error = variance <= 1e-12 * squares / count
    return 1.0 if is_rounding_error else 1 / math.sqrt(variance)


def content_digest(
    vocabulary: Vocabulary,
    splits: Mapping[str, Split],
    vectors: WordVectors | None = None,
    lexicon: Lexicon | None = None,
) -> str:
    """Hash all that training reads. Stored runs and models know their data by this hash, so it must never change."""
    digest = hashlib.sha256(json.dumps(vocabulary.words).encode())
    for name, split in splits.items():
        digest.update(json.dumps([name, split.ids, split.references]).encode())
        for array in (split.encoded.words, split.encoded.word_offsets, np.diff(split.regions.offsets)):
            digest.update(array.tobytes())
        for index in range(len(split)):
            digest.update(split.regions.of_image(index).tobytes())
        if split.grounded:
            digest.update(split.grounded.proposals.table.rows[:].tobytes() + split.grounded.steps.words.tobytes())
    for array in vectors or ():
        digest.update(array.tobytes())
    if vocabulary.tokenizer != BUILTIN:
        digest.update(vocabulary.tokenizer.name.encode())
    if lexicon:
        digest.update(lexicon.classes.model_dump_json().encode() + lexicon.vectors.tobytes())
    return digest.hexdigest()

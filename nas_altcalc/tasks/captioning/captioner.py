"""Captioning models: building one, giving it its starting values, and loading trained ones from their folders."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import torch
from pydantic import PositiveInt

from nas_altcalc.files import Paths
from nas_altcalc.messages import InputError
from nas_altcalc.routing import Config
from nas_altcalc.routing.parts import COCO_CLASSES
from nas_altcalc.seq2seq.decoding import predictor_of, weighted_folders
from nas_altcalc.seq2seq.encoder import VectorEncoder
from nas_altcalc.seq2seq.model import Seq2Seq, new_seq2seq
from nas_altcalc.tasks.captioning.dataset import MIN_USUAL_WORDS, Dataset
from nas_altcalc.tasks.grounded.classes import Classes
from nas_altcalc.tasks.grounded.constrained import RequiredBoxes
from nas_altcalc.tasks.grounded.model import GroundedModel, grounding_of
from nas_altcalc.tasks.images.features import feature_digest
from nas_altcalc.tasks.images.names import image_key
from nas_altcalc.tasks.images.photos import EncoderSettings
from nas_altcalc.tasks.images.vocabulary import Vocabulary
from nas_altcalc.tasks.splits import DataRecord, HashedData, Hashes, example_hash, seen_examples
from nas_altcalc.training.model_folder import ModelFolder
from nas_altcalc.training.runtime import choose_device, seeded


def captioner(
    config: Config,
    vocab_size: int,
    feature_size: int,
    classes: Classes | None = None,
    usual_words: int = MIN_USUAL_WORDS,
) -> Seq2Seq:
    """Build a model with an encoder of regions. `usual_words` is the data's value for `max_words: auto`.

    Only the grounded head reads `classes`, and without them it has 80 nameless ones.
    """
    max_words = usual_words if config.training.max_words == "auto" else config.training.max_words
    encoder = VectorEncoder(config, feature_size)
    if config.architecture.head == "grounded":
        return GroundedModel(config, vocab_size, encoder, max_words, classes or Classes.numbered(COCO_CLASSES))
    return new_seq2seq(config, vocab_size, encoder, max_words)


def new_model(config: Config, dataset: Dataset) -> Seq2Seq:
    """Build a model with starting values from the data, which a brief training would otherwise be spent on learning."""
    lexicon = dataset.require_boxes() if config.architecture.head == "grounded" else None
    with seeded(torch.device("cpu"), config.training.seed, 0):
        model = captioner(config, len(dataset.vocabulary), dataset.feature_size, dataset.classes, dataset.usual_words)
    counts = dataset.split("train").token_counts(model.max_words, grounded=lexicon is not None)
    counts = np.maximum(counts, 0.5)  # some tokens are never targets
    grounding = grounding_of(model)
    with torch.no_grad():
        model.head.bias.copy_(torch.from_numpy(np.log(counts / counts.sum())))
        model.encoder.feature_scale.fill_(dataset.feature_scale if config.training.scale_features else 1.0)
        if lexicon and grounding:
            grounding.name_vectors.copy_(torch.from_numpy(lexicon.vectors))
        if dataset.word_vectors:
            rows = torch.from_numpy(_fit_to_embedding(dataset.word_vectors.values, model.embedding.embedding_dim))
            model.embedding.weight[torch.from_numpy(dataset.word_vectors.ids), : rows.shape[1]] = rows
    return model


def _fit_to_embedding(vectors: np.ndarray, size: int) -> np.ndarray:
    """Project the vectors to at most `size` columns, which a search varies, and scale them like the random rows."""
    vectors = vectors.astype(np.float64)
    if vectors.shape[1] > size:
        _, directions = np.linalg.eigh(vectors.T @ vectors)  # the strongest last
        vectors = vectors @ directions[:, -size:]
        # A direction's sign is arbitrary, and must not depend on the machine.
        vectors *= np.where(vectors.sum(0) < 0, -1, 1)
    return (vectors / (np.sqrt(np.square(vectors).mean()) or 1)).astype(np.float32)


class TrainedOn(DataRecord):
    """What a model folder records of its data, so that it can be used without the data file."""

    feature_size: PositiveInt
    regions_per_image: PositiveInt | None = None
    encoder: EncoderSettings | None = None
    vocabulary: list[str]
    tokenizer: str = "builtin"
    classes: Classes | None = None  # where the head or the features need them
    boxes_as_features: bool = False
    usual_words: PositiveInt = MIN_USUAL_WORDS
    metric: str
    drops_padding: bool = False  # whether it was trained without rows of zeros, so that it must be shown none

    @classmethod
    def of(cls, dataset: Dataset, model: Seq2Seq) -> Self:
        train = dataset.split("train")
        regions = map(train.regions.of_image, range(len(train)))
        return cls(
            data_digest=dataset.digest,
            feature_size=dataset.feature_size,
            regions_per_image=dataset.regions_per_image,
            encoder=dataset.encoder,
            vocabulary=dataset.vocabulary.words,
            tokenizer=dataset.vocabulary.tokenizer.name,
            classes=dataset.classes if grounding_of(model) or dataset.boxes_as_features else None,
            boxes_as_features=dataset.boxes_as_features,
            usual_words=dataset.usual_words,
            metric=dataset.score_name,
            drops_padding=all(len(rows) == 1 or rows.any(1).all() for rows in regions),
            seen=seen_examples(marked(dataset)),
        )

    def require_feature_size(self, size: int, label: str) -> None:
        if size != self.feature_size:
            raise InputError(
                f"{label} has features of size {size}, but the model was trained on size {self.feature_size}. "
                "Give features from the same encoder."
            )


def marked(dataset: Dataset) -> HashedData:
    """Identify each image by its features, and by its name with a caption, since data sets may share a name like 42."""

    def marks(name: str) -> dict[object, Hashes]:
        split = dataset.split(name)
        by_id: dict[object, Hashes] = {}
        for index, (id_, texts) in enumerate(zip(split.ids, split.references, strict=True)):
            digest = None if dataset.boxes_as_features else feature_digest(split.regions.of_image(index))
            name_and_caption = json.dumps([image_key(id_), min(texts)]).encode()
            by_id[id_] = [example_hash(content) for content in (name_and_caption, digest) if content]
        return by_id

    return HashedData(dataset.name, dataset.digest, marks)


class CaptionerFolder(ModelFolder):
    @cached_property
    def trained_on(self) -> TrainedOn:
        return self.record(TrainedOn)

    def load(self, device: torch.device) -> Seq2Seq:
        data = self.trained_on
        sizes = len(Vocabulary(data.vocabulary)), data.feature_size
        return self.best_model(lambda config: captioner(config, *sizes, data.classes, data.usual_words), device)


class Captioners:
    """One trained model, or several as an ensemble. The first stands for all in what they must have in common."""

    def __init__(self, paths: Paths, weights: Sequence[float] | None, device: str | None) -> None:
        folders, shares = weighted_folders(paths, weights, "captioning")
        self.folders = [CaptionerFolder(folder.path) for folder in folders]
        self.files = [file for folder in folders for file in folder.files]
        members = [folder.load(choose_device(device)) for folder in self.folders]
        self.first, self.trained_on = members[0], self.folders[0].trained_on
        self.grounding = grounding_of(self.first)
        for folder, member in zip(self.folders, members, strict=True):
            difference = self._difference(folder.trained_on, member)
            if difference:
                raise InputError(
                    f"{folder.path} cannot join {folders[0].path} in an ensemble: {difference}. "
                    "Train the members on one data file, and all or none of them with the grounded head."
                )
        self.vocabulary = Vocabulary(self.trained_on.vocabulary, self.trained_on.tokenizer)
        self.predictor = predictor_of(folders, members, shares, "caption")

    def constraints(self, mode: str | None, max_boxes: int) -> RequiredBoxes | None:
        if mode is None:
            return None
        required = RequiredBoxes(mode, max_boxes)
        if not self.grounding:
            raise InputError(f"{self.folders[0].path} has no grounded head, so it cannot be made to point at boxes.")
        if mode == "novel" and not self.grounding.classes.stand_ins:
            raise InputError(f"{self.folders[0].path} was not trained on a Novel split. Use --constrain unique.")
        return required

    def _difference(self, other: TrainedOn, member: Seq2Seq) -> str | None:
        first = self.trained_on
        if (first.vocabulary, first.tokenizer) != (other.vocabulary, other.tokenizer):
            return "their vocabularies differ"
        encoders_differ = first.encoder and other.encoder and not first.encoder.gives_same_features_as(other.encoder)
        if first.feature_size != other.feature_size or encoders_differ:
            return "they read different features"
        if (self.grounding is None) != (grounding_of(member) is None):
            return "only one of them has the grounded head"
        return "their object classes differ" if first.classes != other.classes else None

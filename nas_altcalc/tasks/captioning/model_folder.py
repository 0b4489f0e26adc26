"""A captioner's model folder, which can be used without the data file."""

import json
from functools import cached_property
from typing import Self

import torch
from pydantic import PositiveInt

from nas_altcalc.migrations import FIRST_MAX_WORDS
from nas_altcalc.seq2seq.model import Seq2Seq
from nas_altcalc.tasks.captioning.data import Dataset, Vocabulary
from nas_altcalc.tasks.captioning.data.boxes.classes import Classes
from nas_altcalc.tasks.captioning.data.copies import digest_of_features
from nas_altcalc.tasks.captioning.data.names import image_key
from nas_altcalc.tasks.captioning.data.photos.recipe import Recipe
from nas_altcalc.tasks.captioning.model import captioner, grounding_of
from nas_altcalc.tasks.seen import DataRecord, Marked, Marks, mark_of, seen_in
from nas_altcalc.training.model_folder import ModelFolder


class TrainedOn(DataRecord):
    feature_size: PositiveInt
    regions_per_image: PositiveInt | None = None
    encoder: Recipe | None = None
    vocabulary: list[str]
    tokenizer: str = "builtin"
    classes: Classes | None = None  # where the head or the features need them
    boxes_as_features: bool = False
    usual_words: PositiveInt = FIRST_MAX_WORDS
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
            seen=seen_in(marked(dataset)),
        )


def marked(dataset: Dataset) -> Marked:
    """An image is known by its features, and by its name with a caption: data sets may share names such as 42."""

    def marks(name: str) -> dict[object, Marks]:
        split, found = dataset.split(name), dict[object, Marks]()
        for index, (id_, texts) in enumerate(zip(split.ids, split.references, strict=True)):
            digest = None if dataset.boxes_as_features else digest_of_features(split.regions.of_image(index))
            named = json.dumps([image_key(id_), min(texts)]).encode()
            found[id_] = [mark_of(content) for content in (named, digest) if content]
        return found

    return Marked(dataset.name, dataset.digest, marks)


class CaptionerFolder(ModelFolder):
    @cached_property
    def trained_on(self) -> TrainedOn:
        return self.record(TrainedOn)

    def load(self, device: torch.device) -> Seq2Seq:
        data = self.trained_on
        sizes = len(Vocabulary(data.vocabulary)), data.feature_size
        return self.best_model(lambda config: captioner(config, *sizes, data.classes, data.usual_words), device)

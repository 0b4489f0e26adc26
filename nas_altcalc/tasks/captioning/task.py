"""Captioning as a `Task`: region features in, a caption out, scored by CIDEr-D."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nas_altcalc.messages import InputError
from nas_altcalc.routing import Config
from nas_altcalc.routing.config import MAX_WORDS
from nas_altcalc.seq2seq.batches import SequenceBatch
from nas_altcalc.seq2seq.model import Seq2Seq
from nas_altcalc.seq2seq.stacking import Seq2SeqStacking
from nas_altcalc.tasks.captioning.batches import batches
from nas_altcalc.tasks.captioning.data import Dataset
from nas_altcalc.tasks.captioning.data.tokenizers import misfit
from nas_altcalc.tasks.captioning.inference.writing import caption_images
from nas_altcalc.tasks.captioning.metrics import CiderD
from nas_altcalc.tasks.captioning.model import captioner
from nas_altcalc.tasks.captioning.model_folder import TrainedOn
from nas_altcalc.tasks.captioning.self_critical import Reward, self_critical_loss
from nas_altcalc.tasks.captioning.start import new_model
from nas_altcalc.training.task import Example, Metric, require_unchanged


class Captioning:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.metric = dataset, Metric(dataset.score_name, higher_is_better=True, examples="images")
        self.watch = dataset.watch
        self.source = "demo" if dataset.name == "demo" else str(Path(dataset.name).absolute())
        self.digest, self.dimensions, self.sizes = dataset.digest, dataset.dimensions, dataset.sizes
        self.stacking = Seq2SeqStacking(
            lambda split, *which: batches(dataset.split(split), *which),
            dataset.vocabulary.decode,
            outputs_per_example=5,
        )
        self._scorers: dict[tuple[str, bytes], CiderD] = {}  # a worker's trainings share the references' vectors

    def check(self, configs: Iterable[Config]) -> None:
        if len(self.dataset.split("val")) < 2:
            raise InputError(f"{self.dataset.name} has one validation image, on which CIDEr is always 0. Give it more.")
        for config in configs:
            if config.architecture.head == "grounded":
                self.dataset.require_boxes()
            if config.training.max_words == "auto" and self.dataset.usual_words > MAX_WORDS:
                raise InputError(
                    f"The captions of {self.dataset.name} run to {self.dataset.usual_words:,} tokens, and the limit "
                    f"is {MAX_WORDS:,}. To train on their beginnings, set `training.max_words`."
                )
        if self._misfit:
            raise InputError(f"{self.dataset.name}: {self._misfit} That is an option of `prepare`.")

    def new_model(self, config: Config) -> Seq2Seq:
        return new_model(config, self.dataset)

    def empty_model(self, config: Config) -> Seq2Seq:
        data = self.dataset
        return captioner(config, len(data.vocabulary), data.feature_size, data.classes, data.usual_words)

    def model_record(self, model: Seq2Seq) -> dict[str, Any]:
        return {"task": "captioning"} | TrainedOn.of(self.dataset, model).model_dump(exclude_defaults=True)

    def batches(self, model: Seq2Seq, examples: Iterable[np.ndarray]) -> Iterator[SequenceBatch]:
        return batches(self.dataset.split("train"), examples, model)

    def self_critical_loss(
        self, model: Seq2Seq, batch: SequenceBatch, examples: np.ndarray
    ) -> tuple[torch.Tensor, float]:
        settings = model.config.training.self_critical
        assert settings
        return self_critical_loss(model, batch.inputs, examples, self._reward, settings)

    @torch.no_grad()
    def validation_loss(self, model: Seq2Seq, examples: np.ndarray) -> float:
        return self.stacking.validation_loss(model.eval(), examples).item()

    def predict(self, model: Seq2Seq, split: str, examples: np.ndarray) -> list[str]:
        return caption_images(model, self.dataset.split(split), examples, beam_size=1)

    def scores(self, split: str, examples: np.ndarray, predictions: Sequence[str]) -> np.ndarray:
        require_unchanged(self)
        tokenize = self.dataset.vocabulary.tokenizer.tokens
        if (key := (split, examples.tobytes())) not in self._scorers:
            references = [example.references for example in self.examples(split, examples)]
            self._scorers[key] = CiderD([[tokenize(text) for text in texts] for texts in references])
        return self._scorers[key].per_image([tokenize(text) for text in predictions])

    def examples(self, split: str, examples: np.ndarray) -> list[Example]:
        images = self.dataset.split(split)
        return [Example(images.ids[image], images.references[image]) for image in examples]

    @cached_property
    def _misfit(self) -> str | None:
        """A small validation split alone could look unlike the whole, which `prepare` accepted."""

        def of(split: str) -> str | None:
            references = [text for texts in self.dataset.split(split).references for text in texts]
            return misfit(self.dataset.vocabulary.tokenizer.name, references)

        return of("val") and of("train")

    @cached_property
    def _reward(self) -> Reward:
        return Reward(self.dataset.split("train"))

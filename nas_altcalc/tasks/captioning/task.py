"""Captioning as a `Task`: region features in, a caption out, scored by CIDEr-D."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nas_altcalc.messages import InputError
from nas_altcalc.routing import Config
from nas_altcalc.routing.config import MAX_WORDS, SelfCritical
from nas_altcalc.seq2seq import END, PAD
from nas_altcalc.seq2seq.batches import Inputs, SequenceBatch
from nas_altcalc.seq2seq.decoding import MAX_STEPS, max_steps_of
from nas_altcalc.seq2seq.model import Seq2Seq
from nas_altcalc.seq2seq.self_critical import policy_loss
from nas_altcalc.seq2seq.stacking import Seq2SeqStacking
from nas_altcalc.tasks.captioning.batches import batches
from nas_altcalc.tasks.captioning.captioner import TrainedOn, captioner, new_model
from nas_altcalc.tasks.captioning.cider import CiderD
from nas_altcalc.tasks.captioning.dataset import Dataset, Split
from nas_altcalc.tasks.captioning.decoding import caption_text, decode_split, tokens_of
from nas_altcalc.tasks.grounded.model import grounding_of
from nas_altcalc.tasks.images.tokenizers import tokenizer_problem
from nas_altcalc.training.records import Metric
from nas_altcalc.training.task import Example, require_unchanged


class Captioning:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.metric = dataset, Metric(dataset.score_name, higher_is_better=True, examples="images")
        self.watch = dataset.watch
        self.source = "demo" if dataset.name == "demo" else str(Path(dataset.name).absolute())
        self.digest, self.dimensions, self.sizes = dataset.digest, dataset.dimensions, dataset.sizes
        self.stacking = Seq2SeqStacking(
            lambda split, indices, model: batches(dataset.split(split), indices, model),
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
        if self._tokenizer_problem:
            raise InputError(f"{self.dataset.name}: {self._tokenizer_problem} That is an option of `prepare`.")

    def new_model(self, config: Config) -> Seq2Seq:
        return new_model(config, self.dataset)

    def empty_model(self, config: Config) -> Seq2Seq:
        data = self.dataset
        return captioner(config, len(data.vocabulary), data.feature_size, data.classes, data.usual_words)

    def model_record(self, model: Seq2Seq) -> dict[str, Any]:
        return {"task": "captioning"} | TrainedOn.of(self.dataset, model).model_dump(exclude_defaults=True)

    def batches(self, model: Seq2Seq, examples: Iterable[np.ndarray]) -> Iterator[SequenceBatch]:
        return batches(self.dataset.split("train"), examples, model)

    def self_critical_loss(self, model: Seq2Seq, batch: SequenceBatch, examples: np.ndarray) -> tuple[Tensor, float]:
        settings = model.config.training.self_critical
        assert settings
        return self_critical_loss(model, batch.inputs, examples, self._reward, settings)

    @torch.no_grad()
    def validation_loss(self, model: Seq2Seq, examples: np.ndarray) -> float:
        return self.stacking.validation_loss(model.eval(), examples).item()

    def predict(self, model: Seq2Seq, split: str, examples: np.ndarray) -> list[str]:
        decoded = decode_split(model, self.dataset.split(split), examples, beam_size=1)
        return [caption_text(tokens, self.dataset.vocabulary) for tokens in decoded]

    def scores(self, split: str, examples: np.ndarray, predictions: Sequence[str]) -> np.ndarray:
        require_unchanged(self)
        tokenize = self.dataset.vocabulary.tokenizer.tokens
        key = split, examples.tobytes()
        if key not in self._scorers:
            references = [example.references for example in self.examples(split, examples)]
            self._scorers[key] = CiderD([[tokenize(text) for text in texts] for texts in references])
        return self._scorers[key].per_image([tokenize(text) for text in predictions])

    def examples(self, split: str, examples: np.ndarray) -> list[Example]:
        images = self.dataset.split(split)
        return [Example(images.ids[image], images.references[image]) for image in examples]

    @cached_property
    def _tokenizer_problem(self) -> str | None:
        """Both splits must show it, since a small validation split could look unlike the whole."""

        def problem_in(split: str) -> str | None:
            references = [text for texts in self.dataset.split(split).references for text in texts]
            return tokenizer_problem(self.dataset.vocabulary.tokenizer.name, references)

        return problem_in("val") and problem_in("train")

    @cached_property
    def _reward(self) -> "Reward":
        return Reward(self.dataset.split("train"))


class Reward:
    """The reward of self-critical training: CIDEr-D on token ids, with the frequencies of the whole split.

    The end counts as a word. Without that, models learn to stop on a fragment such as "with a".
    """

    def __init__(self, split: Split) -> None:
        self.vocabulary = split.vocabulary
        self._cider = CiderD([[[*caption, END] for caption in image] for image in split.encoded.uncut()])

    def __call__(self, captions: list[list[int]], images: np.ndarray, steps: int = MAX_STEPS) -> np.ndarray:
        # A caption that ran out of steps never chose to end.
        ended = [[*words, END] if len(words) < steps else words for words in captions]
        return self._cider.of_images(ended, images)


def self_critical_loss(
    model: Seq2Seq, images: Inputs, indices: np.ndarray, reward: Reward, settings: SelfCritical
) -> tuple[Tensor, float]:
    """Return the loss of a batch and its samples' mean reward. `indices` are the images' in the reward's split."""

    def rewards(choices: Tensor, image_of_row: np.ndarray) -> np.ndarray:
        if grounding_of(model):  # a box is scored by the words of its name
            vocabulary = reward.vocabulary
            decoded = tokens_of(model, images, choices, vocabulary)
            captions = [vocabulary.encode(caption_text(tokens, vocabulary).split()) for tokens in decoded]
        else:
            captions = [[word for word in row if word != PAD] for row in choices.tolist()]
        return reward(captions, image_of_row, max_steps_of(model))

    return policy_loss(model, images, indices, rewards, settings)

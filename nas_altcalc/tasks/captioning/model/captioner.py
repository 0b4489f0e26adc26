"""The whole model: encoder, routed core and heads."""

from contextlib import nullcontext
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from nas_altcalc.errors import InputError
from nas_altcalc.nn.attention import Attend, AttentionMemory
from nas_altcalc.nn.core import RoutedCore
from nas_altcalc.nn.dropout import dropout
from nas_altcalc.nn.step import PlainBackend, States, Step, Top, map_states
from nas_altcalc.routing import Config
from nas_altcalc.routing.config import FIRST_MAX_WORDS
from nas_altcalc.routing.parts import COCO_CLASSES, parts_of
from nas_altcalc.space import ConfigSource, load_config
from nas_altcalc.tasks.captioning.data import PAD, START
from nas_altcalc.tasks.captioning.data.boxes.classes import Classes
from nas_altcalc.tasks.captioning.model.encoder import RegionEncoder
from nas_altcalc.tasks.captioning.model.grounding import Boxes, GroundedHead, Proposals
from nas_altcalc.tasks.captioning.model.head import WordHead, draw
from nas_altcalc.tasks.captioning.model.packing import Tokens, pack


class Encoded(NamedTuple):
    """What attention reads of each image."""

    regions: AttentionMemory
    boxes: Boxes | None

    def select(self, images: Tensor) -> "Encoded":
        boxes = None if self.boxes is None else self.boxes.select(images)
        return Encoded(self.regions.select(images), boxes)


class Captioner(nn.Module):
    encoder_class: ClassVar[Any] = RegionEncoder

    def __init__(
        self,
        config: Config,
        vocab_size: int,
        feature_size: int,
        classes: Classes | None = None,
        usual_words: int = FIRST_MAX_WORDS,
    ) -> None:
        """`classes` are read by the grounded head alone, which without them has 80 nameless ones.

        `usual_words` is the data's value for `max_words: auto`.
        """
        super().__init__()
        self.config, self.vocab_size = config, vocab_size
        self.most_words = usual_words if config.training.max_words == "auto" else config.training.max_words
        sizes, parts, self.dropout_rate = config.architecture, parts_of(config.architecture), config.training.dropout
        classes = (classes or Classes.numbered(COCO_CLASSES)) if parts.grounded else None
        self.encoder = self.encoder_class(feature_size, sizes.hidden_size, self.dropout_rate, parts)
        self.embedding = nn.Embedding(vocab_size + (len(classes.labels) if classes else 0), sizes.embedding_size)
        self.core = RoutedCore(config)
        self.head = WordHead(config, vocab_size)
        self.grounding = GroundedHead(config, feature_size, classes) if classes else None

    def loss(self, features: Tensor, captions: Tensor, mask: Tensor | None = None, *, sampling: float = 0.0) -> Tensor:
        """The mean loss of a batch's words and ends, with label smoothing while training.

        `features` is [images, regions, size], and `mask` [images, regions] is True where a region is valid.
        `captions` is [images, per_image, words], right-padded with 0; a row of zeros is absent.
        `sampling` is the probability of scheduled sampling. A grounded head is given no boxes here.
        """
        self._check(features, captions, mask)
        return self(features, mask, pack(captions, features.device), sampling)

    def forward(
        self,
        features: Tensor,
        mask: Tensor | None,
        tokens: Tokens,
        sampling: float = 0.0,
        proposals: Proposals | None = None,
    ) -> Tensor:
        training = self.config.training
        precision = torch.bfloat16 if self.training and training.precision == "bfloat16" else None
        narrowing = precision and torch.autocast("cpu" if features.is_cpu else "cuda", precision, cache_enabled=False)
        with narrowing or nullcontext():
            image_projection, encoded = self.encode(features, mask, proposals)
        backend = self.core.backend(len(tokens.rows), precision)
        attend = self.bind_attention(backend, encoded, tokens.images[: tokens.rows[0]], tokens.group_size)
        image_projection = image_projection.index_select(1, tokens.images)
        tokens = tokens._replace(inputs=self._class_tokens(tokens.inputs))
        if sampling:
            hypotheses, steps = self._sampled(backend, attend, image_projection, tokens, sampling)
        else:
            hypotheses, steps = self._teacher_forced(backend, attend, image_projection, tokens)
        smoothing = training.label_smoothing if self.training else 0.0
        if self.grounding and encoded.boxes:
            visual = tokens.targets - self.vocab_size
            text = self.head.losses(hypotheses[visual < 0], tokens.targets[visual < 0], smoothing, backend)
            top = Top(*map(torch.cat, zip(*map(backend.top, steps), strict=True)))
            return self.grounding.loss(top, hypotheses, encoded.boxes, tokens.images, visual, text)
        losses = self.head.losses(hypotheses, tokens.targets, smoothing, backend)
        return losses.mean() if tokens.counted is None else (losses * tokens.counted).sum() / tokens.counted.sum()

    def encode(
        self, features: Tensor, mask: Tensor | None, proposals: Proposals | None = None
    ) -> tuple[Tensor, Encoded]:
        """All that is computed once for each image: its share of the input projection, and what attention reads."""
        scaled = self.encoder.scaled(features, mask)
        mean, values = self.encoder(scaled, mask)
        boxes = self.grounding.encode(scaled, proposals or Proposals.none_for(scaled)) if self.grounding else None
        return self.core.project_image(mean), Encoded(self.core.attention.encode(values, mask), boxes)

    def bind_attention(self, backend: PlainBackend, encoded: Encoded, images: Tensor, group_size: int | None) -> Attend:
        to_regions = backend.bind_attention(self.core.attention, encoded.regions, images, group_size)
        if not (self.grounding and encoded.boxes):
            return to_regions
        to_boxes = backend.bind_attention(self.grounding.attention, encoded.boxes.regions, images, group_size)

        def to_both(hidden: Tensor) -> tuple[Tensor, Tensor]:
            attended, weights = to_regions(hidden)
            return attended + to_boxes(hidden)[0], weights

        return to_both

    def embed(self, words: Tensor) -> Tensor:
        return dropout(self.embedding(words).relu_(), self.dropout_rate, self.training)

    def _class_tokens(self, inputs: Tensor) -> Tensor:
        """After a visual step comes the token of its name's class."""
        if not self.grounding:
            return inputs
        visual = inputs - self.vocab_size
        classes = self.grounding.disguised(self.grounding.owners[visual.clamp(min=0) // 2])
        return inputs.where(visual < 0, self.vocab_size + classes)

    def _teacher_forced(
        self, backend: PlainBackend, attend: Attend, image_projection: Tensor, tokens: Tokens
    ) -> tuple[Tensor, list[Step]]:
        """Every input is known, so only the recurrence is left inside the loop."""
        states, steps = self.core.zero_states(tokens.rows[0]), []
        for projection in backend.add_words(image_projection, self.embed(tokens.inputs)).split(tokens.rows, 1):
            steps.append(backend.step(_first_rows(states, projection.shape[1]), projection, attend))
            states = steps[-1].states
        layers = zip(*(step.outputs for step in steps), strict=True)
        return self.head.meta_hypothesis([torch.cat(outputs, 1) for outputs in layers]), steps

    def _sampled(
        self, backend: PlainBackend, attend: Attend, image_projection: Tensor, tokens: Tokens, sampling: float
    ) -> tuple[Tensor, list[Step]]:
        states, steps = self.core.zero_states(tokens.rows[0]), []
        hypotheses: list[Tensor] = []
        for image, words in zip(image_projection.split(tokens.rows, 1), tokens.inputs.split(tokens.rows), strict=True):
            if hypotheses:
                words = self._replace_some(words, hypotheses[-1][: len(words)], sampling)
            projection = backend.add_words(image, self.embed(words))
            steps.append(backend.step(_first_rows(states, len(words)), projection, attend))
            states = steps[-1].states
            hypotheses.append(self.head.meta_hypothesis(steps[-1].outputs))
        return torch.cat(hypotheses), steps

    @torch.no_grad()
    def _replace_some(self, words: Tensor, hypothesis: Tensor, probability: float) -> Tensor:
        replaced = torch.rand(len(words), device=words.device) < probability
        # Picking rows out saves a CPU most of the product, but would make a GPU wait for their number.
        rows = replaced if words.device.type == "cpu" else slice(None)
        logits = self.head.logits(hypothesis[rows])
        logits[:, PAD] = logits[:, START] = -torch.inf
        samples = words.clone()
        samples[rows] = draw(logits.softmax(1))[:, 0]
        return samples.where(replaced, words)

    def _check(self, features: Tensor, captions: Tensor, mask: Tensor | None) -> None:
        size, vocab_size = self.encoder.region.in_features, self.vocab_size
        if features.ndim != 3 or features.shape[2] != size:
            raise InputError(f"`features` must be [images, regions, {size}], not {list(features.shape)}.")
        if captions.ndim != 3 or len(captions) != len(features) or captions.dtype != torch.int64:
            raise InputError(
                f"`captions` must be int64 [{len(features)}, per_image, words], "
                f"not {captions.dtype} {list(captions.shape)}."
            )
        if mask is not None and (mask.shape != features.shape[:2] or mask.dtype != torch.bool):
            raise InputError(f"`mask` must be bool {list(features.shape[:2])}, not {mask.dtype} {list(mask.shape)}.")
        if ((captions < 0) | (captions >= vocab_size)).any():
            raise InputError(f"`captions` holds ids outside the vocabulary of {vocab_size}.")
        if ((captions[..., :-1] == PAD) & (captions[..., 1:] != PAD)).any():
            raise InputError("`captions` has a word after a 0. Pad captions on the right only.")


def _first_rows(states: States, rows: int) -> States:
    if rows == states["attention"][0].shape[1]:
        return states
    return map_states(states, lambda part: part.narrow(1, 0, rows))


def build_model(config: ConfigSource, vocab_size: int, feature_size: int) -> Captioner:
    """A new model from a training config: a path, a mapping or a preset's name. It needs no data.

    `vocab_size` counts the four special tokens.
    """
    if vocab_size < 5 or feature_size < 1:
        raise InputError("`vocab_size` must be at least 5, with the special tokens, and `feature_size` at least 1.")
    model = Captioner(load_config(config), vocab_size, feature_size)
    model.core.compiles = True
    return model

"""The routed model with the grounded head.

Its caption is a sequence of choices. A choice below the vocabulary's size is a word, and `vocabulary + i` points at
the image's proposal `i`.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from nas_altcalc.nn.attention import Attend, AttentionMemory
from nas_altcalc.nn.step import PlainBackend, Step, Top
from nas_altcalc.routing import Config
from nas_altcalc.seq2seq.encoder import VectorEncoder
from nas_altcalc.seq2seq.ensemble import EnsembleGeneration, Predictor, first_of
from nas_altcalc.seq2seq.model import Generation, Inputs
from nas_altcalc.seq2seq.packing import Tokens
from nas_altcalc.seq2seq.routed import RoutedGeneration, RoutedModel
from nas_altcalc.seq2seq.vocabulary import START
from nas_altcalc.tasks.captioning.data.boxes.classes import Classes
from nas_altcalc.tasks.captioning.model.grounding import Boxes, GroundedHead, Proposals


class Memory(NamedTuple):
    regions: AttentionMemory
    boxes: Boxes

    def select(self, images: Tensor) -> "Memory":
        return Memory(self.regions.select(images), self.boxes.select(images))


class GroundedModel(RoutedModel):
    """The `extras` of its inputs are `Proposals`."""

    def __init__(
        self, config: Config, vocab_size: int, encoder: VectorEncoder, most_words: int, classes: Classes
    ) -> None:
        super().__init__(config, vocab_size, encoder, most_words, more_tokens=len(classes.labels))
        self.grounding = GroundedHead(config, encoder.width, classes)

    def forward(
        self, features: Tensor, mask: Tensor | None, tokens: Tokens, sampling: float = 0.0, extras: Any = None
    ) -> Tensor:
        tokens = tokens._replace(inputs=self._class_tokens(tokens.inputs))
        backend, memory, hypotheses, steps = self._decode(Inputs(features, mask, extras), tokens, sampling)
        visual = tokens.targets - self.vocab_size
        text = self.head.losses(hypotheses[visual < 0], tokens.targets[visual < 0], self._smoothing, backend)
        top = Top(*map(torch.cat, zip(*map(backend.top, steps), strict=True)))
        return self.grounding.loss(top, hypotheses, memory.boxes, tokens.owners, visual, text)

    def begin(self, inputs: Inputs, max_steps: int, group_size: int = 1) -> "GroundedGeneration":
        return GroundedGeneration(self, inputs, max_steps, group_size)

    def encode(self, inputs: Inputs) -> tuple[Tensor, Memory]:
        projection, regions = super().encode(inputs)
        scaled = self.encoder.scaled(inputs.features, inputs.mask)
        return projection, Memory(regions, self.grounding.encode(scaled, inputs.extras or Proposals.none_for(scaled)))

    def bind_attention(self, backend: PlainBackend, memory: Memory, owners: Tensor, group_size: int | None) -> Attend:
        to_regions = super().bind_attention(backend, memory.regions, owners, group_size)
        to_boxes = backend.bind_attention(self.grounding.attention, memory.boxes.regions, owners, group_size)

        def to_both(hidden: Tensor) -> tuple[Tensor, Tensor]:
            attended, weights = to_regions(hidden)
            return attended + to_boxes(hidden)[0], weights

        return to_both

    def _class_tokens(self, inputs: Tensor) -> Tensor:
        """After a visual step comes the token of its name's class."""
        visual = inputs - self.vocab_size
        classes = self.grounding.disguised(self.grounding.owners[visual.clamp(min=0) // 2])
        return inputs.where(visual < 0, self.vocab_size + classes)


class GroundedGeneration(RoutedGeneration):
    def __init__(self, model: GroundedModel, inputs: Inputs, max_steps: int, group_size: int) -> None:
        super().__init__(model, inputs, max_steps, group_size)
        self._grounding = model.grounding
        self._open = self._memory.boxes.valid[self._owners]  # a caption points at a box once at most

    def advance(self, choices: Tensor) -> tuple[Tensor, Tensor]:
        """After a box comes its class's token."""
        places = choices - self._model.vocab_size
        self._open = self._open & (torch.arange(self._open.shape[1], device=places.device) != places[:, None])
        classes = self._grounding.disguised(self._memory.boxes.classes[self._owners, places.clamp(min=0)])
        return super().advance(choices.where(places < 0, self._model.vocab_size + classes))

    def keep(self, examples: Tensor, parents: Tensor) -> None:
        super().keep(examples, parents)
        self._open = self._open[parents.flatten()]

    def naming(self, rows: Tensor, proposals: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probabilities of the names and of the plural, had `rows` just pointed at `proposals`."""
        boxes, images = self._memory.boxes, self._owners[rows]
        region, classes = boxes.regions.values[images, proposals], boxes.classes[images, proposals]
        names, plural = self._grounding.naming(region, self._query[rows], classes)
        # No finer name of a held-out class was ever learned, so it goes by its own.
        held_out = self._grounding.stand_ins[classes] != classes
        finer = torch.arange(names.shape[1], device=names.device) != classes[:, None]
        return names.masked_fill(held_out[:, None] & finer, -torch.inf), plural

    def _logits(self, step: Step, hypothesis: Tensor) -> Tensor:
        top = self._backend.top(step)
        self._query = self._grounding.query(top, hypothesis)
        pointer = self._grounding.pointer(top, self._query, self._memory.boxes, self._owners, self._open)
        words = super()._logits(step, hypothesis).log_softmax(1) + pointer[:, :1]
        return torch.cat([words, pointer[:, 1:].masked_fill(~self._open, -torch.inf)], 1)


def grounding_of(predictor: Predictor) -> GroundedHead | None:
    model = first_of(predictor)
    return model.grounding if isinstance(model, GroundedModel) else None


class Replayed(NamedTuple):
    """Each [captions, steps, ...]. Where a choice is a word, its name and plural are 0."""

    attention: Tensor | None  # the weight of each region, averaged over the channels
    names: Tensor
    plurals: Tensor


@torch.no_grad()
def replay(predictor: Predictor, images: Inputs, choices: Tensor) -> Replayed:
    """Go through finished captions again. The next input is a box's class whatever its name, so this is exact.

    `choices` has equally many consecutive rows for each image.
    """
    generation = predictor.begin(images, choices.shape[1], len(choices) // len(images.features))
    names, plurals, attention = torch.zeros_like(choices), torch.zeros_like(choices), []
    inputs, words = torch.full_like(choices[:, 0], START), first_of(predictor).vocab_size
    for step, chosen in enumerate(choices[:, : max(int(choices.count_nonzero(1).max()), 1)].T):
        if (weights := generation.advance(inputs)[1]) is not None:
            attention.append(weights.mean(1))
        if len(rows := (chosen >= words).nonzero()[:, 0]):
            log_names, log_plurals = _naming(generation, rows, chosen[rows] - words)
            names[rows, step], plurals[rows, step] = log_names.argmax(1), log_plurals.argmax(1)
        inputs = chosen
    return Replayed(torch.stack(attention, 1) if attention else None, names, plurals)


def _naming(generation: Generation, rows: Tensor, proposals: Tensor) -> tuple[Tensor, Tensor]:
    if isinstance(generation, GroundedGeneration):
        return generation.naming(rows, proposals)
    assert isinstance(generation, EnsembleGeneration)
    names, plurals = zip(*(_naming(member, rows, proposals) for member in generation.members), strict=True)
    return generation.averaged(names), generation.averaged(plurals)

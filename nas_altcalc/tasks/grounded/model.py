"""The grounded head of Neural Baby Talk, which at each step writes a word, or points at a box and names it.

Its caption is a sequence of choices. A choice below the vocabulary's size is a word, and `vocab_size + i` points at
the image's proposal `i`. docs/models.md has the equations.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nas_altcalc.nn.dropout import dropout
from nas_altcalc.nn.layers import MASKED_SCORE, Attend, Attention, AttentionMemory
from nas_altcalc.nn.step import PlainBackend, Step, Top
from nas_altcalc.routing import Config
from nas_altcalc.routing.parts import NAME_WIDTH, PLACE_WIDTH
from nas_altcalc.seq2seq import START
from nas_altcalc.seq2seq.batches import Inputs, Tokens
from nas_altcalc.seq2seq.decoding import EnsembleGeneration, Predictor, first_member
from nas_altcalc.seq2seq.encoder import VectorEncoder
from nas_altcalc.seq2seq.model import Generation, RoutedGeneration, RoutedModel
from nas_altcalc.tasks.grounded.classes import Classes
from nas_altcalc.tasks.grounded.proposals import Proposals


class Boxes(NamedTuple):
    """Proposals as the head has encoded them."""

    regions: AttentionMemory  # for the second attention; its values are the `r`
    keys: Tensor  # [images, proposals, a], the `m`
    classes: Tensor  # [images, proposals]
    valid: Tensor
    positive: Tensor

    def select(self, images: Tensor) -> "Boxes":
        return Boxes(self.regions.select(images), *(part.index_select(0, images) for part in self[1:]))


class GroundedHead(nn.Module):
    name_classes: Tensor  # [names], the class of each
    name_vectors: Tensor  # [names, 300], frozen; the first are the classes' main names
    stand_ins: Tensor  # [classes]

    def __init__(self, config: Config, feature_size: int, classes: Classes) -> None:
        super().__init__()
        d, a = config.architecture.hidden_size, config.architecture.attention_size
        self.classes, self.dropout_rate = classes, config.training.dropout
        self._one_output = config.architecture.outputs == 1
        self.place = nn.Linear(PLACE_WIDTH, NAME_WIDTH)  # embeds a box's geometry
        self.proposal = nn.Linear(feature_size + 2 * NAME_WIDTH, d)
        self.attention = Attention(d, a)
        self.pointer_query, self.pointer_score = nn.Linear(d, a), nn.Linear(a, 1)
        self.sentinel_input, self.sentinel_state = nn.Linear(2 * d, d), nn.Linear(d, d)
        self.sentinel_hidden, self.sentinel_key = nn.Linear(d, d), nn.Linear(d, a)
        self.plural_hidden, self.plural = nn.Linear(2 * d, d), nn.Linear(d, 2)
        self.name_hidden, self.name = nn.Linear(2 * d, d), nn.Linear(d, NAME_WIDTH)

        stand_ins = [classes.stand_ins.get(class_id, class_id) for class_id in range(len(classes.labels))]
        self.register_buffer("name_vectors", torch.empty(len(classes.names), NAME_WIDTH).uniform_(-1, 1))
        self.register_buffer("name_classes", torch.tensor([name.owner for name in classes.names]), persistent=False)
        self.register_buffer("stand_ins", torch.tensor(stand_ins), persistent=False)

    def disguised(self, classes: Tensor) -> Tensor:
        """Outside training, replace each held-out class by its stand-in."""
        return classes if self.training else self.stand_ins[classes]

    def encode(self, features: Tensor, proposals: Proposals[Tensor]) -> Boxes:
        """Encode the proposals, given the scaled features [images, regions, size]."""
        dtype = features.dtype
        pooled = features if proposals.shares is None else proposals.shares.to(dtype) @ features
        geometry = self._activated(self.place(proposals.geometry.to(dtype)))
        label = self._activated(self.name_vectors[self.disguised(proposals.classes)])
        values = self._activated(self.proposal(torch.cat([pooled, geometry, label], 2))) * proposals.valid[..., None]
        regions = self.attention.encode(values, proposals.valid)
        keys = self.attention.key(values).to(dtype)
        return Boxes(regions, keys, proposals.classes, proposals.valid, proposals.positive)

    def query(self, top: Top, hypothesis: Tensor) -> Tensor:
        return hypothesis if self._one_output else self._dropped(top.hidden)

    def pointer(self, top: Top, query: Tensor, boxes: Boxes, images: Tensor, allowed: Tensor) -> Tensor:
        """Return log P_r [rows, 1 + proposals] over the sentinel and the `allowed` proposals of each row's image."""
        gate = (self.sentinel_input(top.input) + self.sentinel_state(top.previous_hidden)).sigmoid()
        sentinel = self.sentinel_key(self.sentinel_hidden(self._dropped(gate * top.cell.tanh())).relu())
        projected = self.pointer_query(query)
        rows, columns = allowed.nonzero(as_tuple=True)  # most of a batch's proposals are padding
        sentinel_score = self.pointer_score((sentinel + projected).tanh())
        keys = boxes.keys.flatten(0, 1).index_select(0, images[rows] * allowed.shape[1] + columns)
        scores = self.pointer_score((keys + projected.index_select(0, rows)).tanh())[:, 0]
        all_scores = scores.new_full(allowed.shape, MASKED_SCORE).index_put((rows, columns), scores)
        return torch.cat([sentinel_score, all_scores], 1).log_softmax(1)

    def naming(self, region: Tensor, query: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """Return log P_sc [rows, names] over the names of each row's class, and log P_p [rows, 2] for the plural."""
        both = torch.cat([region, query], 1)
        names = self.name(self._activated(self.name_hidden(both))) @ self.name_vectors.T
        plural = self.plural(self._activated(self.plural_hidden(both)))
        names = names.masked_fill(self.name_classes != classes[:, None], MASKED_SCORE)
        return names.log_softmax(1), plural.log_softmax(1)

    def loss(self, top: Top, hypothesis: Tensor, boxes: Boxes, images: Tensor, visual: Tensor, text: Tensor) -> Tensor:
        """Return the mean loss of a step plus the mean loss of naming. Each row is a step of a caption of `images`.

        `visual` is `2 * name + plural`, and negative on a text step. `text` holds the text steps' word losses.
        """
        query = self.query(top, hypothesis)
        pointer = self.pointer(top, query, boxes, images, boxes.valid[images])
        pointing = visual >= 0
        names, plural, images = visual[pointing] // 2, visual[pointing] % 2, images[pointing]
        classes = self.name_classes[names]
        positives = (boxes.positive[images] & (boxes.classes[images] == classes[:, None])).to(pointer.dtype)
        shares = positives / positives.sum(1, keepdim=True).clamp(min=1)
        steps = text.sum() - pointer[~pointing, 0].sum() - (shares * pointer[pointing, 1:]).sum()

        region = (shares[:, None] @ boxes.regions.values.index_select(0, images))[:, 0]
        log_names, log_plural = self.naming(region, query[pointing], classes)
        naming = log_names.gather(1, names[:, None]).sum() + log_plural.gather(1, plural[:, None]).sum()
        return steps / len(visual) - naming / max(len(names), 1)

    def _activated(self, x: Tensor) -> Tensor:
        return self._dropped(x.relu())

    def _dropped(self, x: Tensor) -> Tensor:
        return dropout(x, self.dropout_rate, self.training)


class Memory(NamedTuple):
    regions: AttentionMemory
    boxes: Boxes

    def select(self, images: Tensor) -> "Memory":
        return Memory(self.regions.select(images), self.boxes.select(images))


class GroundedModel(RoutedModel):
    """The routed model with the grounded head. The `extras` of its inputs are `Proposals`."""

    def __init__(
        self, config: Config, vocab_size: int, encoder: VectorEncoder, max_words: int, classes: Classes
    ) -> None:
        super().__init__(config, vocab_size, encoder, max_words, more_tokens=len(classes.labels))
        self.grounding = GroundedHead(config, encoder.width, classes)

    def forward(
        self, features: Tensor, mask: Tensor | None, tokens: Tokens, sampling: float = 0.0, extras: Any = None
    ) -> Tensor:
        tokens = tokens._replace(inputs=self._class_tokens(tokens.inputs))
        backend, memory, hypotheses, steps = self._decode(Inputs(features, mask, extras), tokens, sampling)
        visual = tokens.targets - self.vocab_size
        text = self.head.losses(hypotheses[visual < 0], tokens.targets[visual < 0], self._smoothing, backend)
        top = Top(*map(torch.cat, zip(*map(backend.top, steps), strict=True)))
        return self.grounding.loss(top, hypotheses, memory.boxes, tokens.example_indices, visual, text)

    def begin(self, inputs: Inputs, max_steps: int, group_size: int = 1) -> "GroundedGeneration":
        return GroundedGeneration(self, inputs, max_steps, group_size)

    def encode(self, inputs: Inputs) -> tuple[Tensor, Memory]:
        projection, regions = super().encode(inputs)
        scaled = self.encoder.scaled(inputs.features, inputs.mask)
        return projection, Memory(regions, self.grounding.encode(scaled, inputs.extras or _no_proposals(scaled)))

    def bind_attention(self, backend: PlainBackend, memory: Memory, images: Tensor, group_size: int | None) -> Attend:
        to_regions = super().bind_attention(backend, memory.regions, images, group_size)
        to_boxes = backend.bind_attention(self.grounding.attention, memory.boxes.regions, images, group_size)

        def to_both(hidden: Tensor) -> tuple[Tensor, Tensor]:
            attended, weights = to_regions(hidden)
            return attended + to_boxes(hidden)[0], weights

        return to_both

    def _class_tokens(self, inputs: Tensor) -> Tensor:
        """Replace each visual step by the token of its name's class, which is the next step's input."""
        visual = inputs - self.vocab_size
        classes = self.grounding.disguised(self.grounding.name_classes[visual.clamp(min=0) // 2])
        return inputs.where(visual < 0, self.vocab_size + classes)


def _no_proposals(features: Tensor) -> Proposals[Tensor]:
    images, regions, _ = features.shape
    never = features.new_zeros(images, 1, dtype=torch.bool)
    geometry, shares = features.new_zeros(images, 1, PLACE_WIDTH), features.new_zeros(images, 1, regions)
    return Proposals(geometry, never.long(), never, never, shares)


class GroundedGeneration(RoutedGeneration):
    def __init__(self, model: GroundedModel, inputs: Inputs, max_steps: int, group_size: int) -> None:
        super().__init__(model, inputs, max_steps, group_size)
        self._grounding = model.grounding
        self._unused = self._memory.boxes.valid[self._example_indices]  # a caption points at a box once at most

    def advance(self, choices: Tensor) -> tuple[Tensor, Tensor]:
        """Take one step. After a box, the input is the token of its class."""
        pointed = choices - self._model.vocab_size
        self._unused = self._unused & (torch.arange(self._unused.shape[1], device=pointed.device) != pointed[:, None])
        classes = self._grounding.disguised(self._memory.boxes.classes[self._example_indices, pointed.clamp(min=0)])
        return super().advance(choices.where(pointed < 0, self._model.vocab_size + classes))

    def keep(self, examples: Tensor, parents: Tensor) -> None:
        super().keep(examples, parents)
        self._unused = self._unused[parents.flatten()]

    def naming(self, rows: Tensor, proposals: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log-probabilities of the names and of the plural, had `rows` just pointed at `proposals`."""
        boxes, images = self._memory.boxes, self._example_indices[rows]
        region, classes = boxes.regions.values[images, proposals], boxes.classes[images, proposals]
        names, plural = self._grounding.naming(region, self._query[rows], classes)
        # No finer name of a held-out class was ever learned, so it gets its main name.
        held_out = self._grounding.stand_ins[classes] != classes
        finer = torch.arange(names.shape[1], device=names.device) != classes[:, None]
        return names.masked_fill(held_out[:, None] & finer, -torch.inf), plural

    def _logits(self, step: Step, hypothesis: Tensor) -> Tensor:
        top = self._backend.top(step)
        self._query = self._grounding.query(top, hypothesis)
        pointer = self._grounding.pointer(top, self._query, self._memory.boxes, self._example_indices, self._unused)
        words = super()._logits(step, hypothesis).log_softmax(1) + pointer[:, :1]
        return torch.cat([words, pointer[:, 1:].masked_fill(~self._unused, -torch.inf)], 1)


def grounding_of(predictor: Predictor) -> GroundedHead | None:
    model = first_member(predictor)
    return model.grounding if isinstance(model, GroundedModel) else None


class Replayed(NamedTuple):
    """Each field is [captions, steps, ...]. Where a choice is a word, its name and plural are 0."""

    attention: Tensor | None  # the weight of each region, averaged over the channels
    names: Tensor
    plurals: Tensor


@torch.no_grad()
def replay(predictor: Predictor, images: Inputs, choices: Tensor) -> Replayed:
    """Run finished captions through the model again, for their attention and the names of their boxes.

    This is exact, because the input after a box is its class, whatever its name. `choices` has equally many
    consecutive rows for each image.
    """
    generation = predictor.begin(images, choices.shape[1], len(choices) // len(images.features))
    names, plurals, attention = torch.zeros_like(choices), torch.zeros_like(choices), []
    inputs, vocab_size = torch.full_like(choices[:, 0], START), first_member(predictor).vocab_size
    longest = max(int(choices.count_nonzero(1).max()), 1)
    for step, chosen in enumerate(choices[:, :longest].T):
        _, weights = generation.advance(inputs)
        if weights is not None:
            attention.append(weights.mean(1))
        rows = (chosen >= vocab_size).nonzero()[:, 0]
        if len(rows):
            log_names, log_plurals = _naming(generation, rows, chosen[rows] - vocab_size)
            names[rows, step], plurals[rows, step] = log_names.argmax(1), log_plurals.argmax(1)
        inputs = chosen
    return Replayed(torch.stack(attention, 1) if attention else None, names, plurals)


def _naming(generation: Generation, rows: Tensor, proposals: Tensor) -> tuple[Tensor, Tensor]:
    if isinstance(generation, GroundedGeneration):
        return generation.naming(rows, proposals)
    assert isinstance(generation, EnsembleGeneration)
    names, plurals = zip(*(_naming(member, rows, proposals) for member in generation.members), strict=True)
    return generation.averaged(names), generation.averaged(plurals)

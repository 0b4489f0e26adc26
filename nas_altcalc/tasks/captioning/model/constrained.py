"""Constrained beam search (Anderson et al. 2017): captions that must point at certain boxes."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from nas_altcalc.seq2seq.decoding import MAX_STEPS, top_words
from nas_altcalc.seq2seq.ensemble import Predictor, first_of
from nas_altcalc.seq2seq.model import Inputs
from nas_altcalc.seq2seq.vocabulary import END, PAD, START, UNKNOWN
from nas_altcalc.tasks.captioning.data.boxes.objects import CONFIDENCE
from nas_altcalc.tasks.captioning.model.grounding import GroundedHead, Proposals

Mode = Literal["all", "unique", "novel"]
_SURE = 0.8


class RequiredBoxes(NamedTuple):
    mode: Mode
    most: int  # boxes that one caption must point at

    def boxes(self, head: GroundedHead, proposals: Proposals) -> Tensor:
        """[images, constraints]: the proposals to point at, then -1."""
        chosen, classes = proposals.valid, proposals.classes
        if self.mode != "all":
            chosen = chosen & (proposals.places[..., CONFIDENCE] > _SURE)
            chosen = chosen & ~((classes[:, :, None] == classes[:, None]).tril(-1) & chosen[:, None]).any(2)
        if self.mode == "novel":
            chosen = chosen & (head.stand_ins[classes] != classes)
        first = (~chosen).argsort(dim=1, stable=True)[:, : min(self.most, int(chosen.sum(1).max()))]
        return first.where(chosen.gather(1, first), -1)


@torch.no_grad()
def constrained_search(
    predictor: Predictor, images: Inputs, required: Tensor, beam_size: int, max_steps: int = MAX_STEPS
) -> Tensor:
    """As `beam_search`, with a beam for each subset of the `required` proposals, which has met exactly those."""
    generation = predictor.begin(images, max_steps)
    count, device = len(required), required.device
    subsets = 2 ** required.shape[1]
    width = subsets * beam_size
    # An absent constraint stands on padding, which is never chosen.
    required = (required + first_of(predictor).vocab_size).where(required >= 0, PAD)
    sizes = torch.tensor([subset.bit_count() for subset in range(subsets)], device=device)

    active = torch.arange(count, device=device)
    generation.keep(active, active[:, None].expand(count, width))
    scores = first_of(predictor).head.bias.new_full((count, subsets, beam_size), -torch.inf)
    scores[:, 0, 0] = 0
    choices = torch.full((count, subsets, beam_size), START, device=device)
    written = torch.zeros(count * width, max_steps, dtype=torch.int64, device=device)
    best = written.new_zeros(count, subsets, max_steps)
    best_scores = torch.full_like(scores[..., 0], -torch.inf)
    for step in range(max_steps):
        logits, _ = generation.advance(choices.flatten())
        scores, parents, choices = _extensions(logits, scores, required[active])
        written = written[parents]  # [images, subsets, beams, max_steps]
        written[..., step] = choices.masked_fill(choices == END, PAD)

        finished = (choices == END) | (step == max_steps - 1)
        top_scores, top_beams = scores.where(finished, -torch.inf).max(2)
        image, subset = (top_scores > best_scores[active]).nonzero(as_tuple=True)
        best[active[image], subset] = written[image, subset, top_beams[image, subset]]
        best_scores[active[image], subset] = top_scores[image, subset]

        # An image is done once no live beam leads the best caption that has met all of its constraints.
        scores = scores.masked_fill(finished, -torch.inf)
        everything = 2 ** (required[active] != PAD).sum(1) - 1
        going = (scores.flatten(1).amax(1) > best_scores[active, everything]).nonzero()[:, 0]
        if not len(going):
            break
        active, choices, scores, written = active[going], choices[going], scores[going], written[going].flatten(0, 2)
        generation.keep(going, parents[going].flatten(1))

    met = sizes.where(best_scores > -torch.inf, -1)
    winners = best_scores.where(met == met.amax(1, keepdim=True), -torch.inf).argmax(1)
    return best[torch.arange(count, device=device), winners]


def _extensions(logits: Tensor, scores: Tensor, required: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The scores, parent rows and choices of each subset's best extensions, each [images, subsets, beams]."""
    images, subsets, beams = scores.shape
    gains = logits.log_softmax(1)
    gains[:, [PAD, START, UNKNOWN]] = -torch.inf
    rows = torch.arange(len(gains), device=gains.device).view(images, subsets, beams)
    targets = required.repeat_interleave(subsets * beams, 0)  # [rows, constraints]
    meeting = scores[..., None] + gains.gather(1, targets).view(images, subsets, beams, -1)

    free_gains, free_choices = top_words(gains.scatter_(1, targets, -torch.inf), min(beams, gains.shape[1]))
    staying = scores[..., None] + free_gains.view(images, subsets, beams, -1)
    options = [
        (staying.flatten(2), rows[..., None].expand_as(staying).flatten(2), free_choices.view(images, subsets, -1))
    ]
    subset = torch.arange(subsets, device=gains.device)
    for constraint in range(required.shape[1]):
        without = subset & ~(1 << constraint)
        arriving = meeting[:, without, :, constraint].where((without != subset)[:, None], -torch.inf)
        options.append((arriving, rows[:, without], required[:, constraint, None, None].expand_as(rows)))
    all_scores, parents, choices = (torch.cat(column, 2) for column in zip(*options, strict=True))
    scores, picks = all_scores.topk(beams)
    return scores, parents.gather(2, picks), choices.gather(2, picks)

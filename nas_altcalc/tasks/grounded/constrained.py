"""Constrained beam search (Anderson et al. 2017): captions that must point at certain boxes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from nas_altcalc.messages import InputError, did_you_mean
from nas_altcalc.seq2seq import END, PAD, START, UNKNOWN
from nas_altcalc.seq2seq.batches import Inputs
from nas_altcalc.seq2seq.decoding import MAX_STEPS, Predictor, first_member, top_words
from nas_altcalc.tasks.grounded.model import GroundedHead
from nas_altcalc.tasks.grounded.proposals import CONFIDENCE, Proposals

MAX_CONSTRAINTS = 6  # each doubles the beams
_MODES = ("all", "unique", "novel")
_MIN_CONFIDENCE = 0.8


@dataclass(frozen=True)
class RequiredBoxes:
    """Which boxes a caption must point at: any, a confident one of each class, or those of held-out classes."""

    mode: str
    max_boxes: int

    def __post_init__(self) -> None:
        if self.mode not in _MODES:
            raise InputError(f"`{self.mode}` is not a way to constrain captions. {did_you_mean(self.mode, _MODES)}")
        if not 1 <= self.max_boxes <= MAX_CONSTRAINTS:
            raise InputError(f"The number of constraints must be from 1 to {MAX_CONSTRAINTS}, not {self.max_boxes}.")

    def boxes(self, head: GroundedHead, proposals: Proposals[Tensor]) -> Tensor:
        """Return [images, constraints]: the proposals to point at, padded with -1."""
        chosen, classes = proposals.valid, proposals.classes
        if self.mode != "all":
            chosen = chosen & (proposals.geometry[..., CONFIDENCE] > _MIN_CONFIDENCE)
            earlier_of_class = (classes[:, :, None] == classes[:, None]).tril(-1) & chosen[:, None]
            chosen = chosen & ~earlier_of_class.any(2)
        if self.mode == "novel":
            chosen = chosen & (head.stand_ins[classes] != classes)
        count = min(self.max_boxes, int(chosen.sum(1).max()))
        first = (~chosen).argsort(dim=1, stable=True)[:, :count]
        return first.where(chosen.gather(1, first), -1)


@torch.no_grad()
def constrained_search(
    predictor: Predictor, images: Inputs, required: Tensor, beam_size: int, max_steps: int = MAX_STEPS
) -> Tensor:
    """Search as `beam_search` does, with a beam for each subset of `required` that a caption can have pointed at."""
    generation = predictor.begin(images, max_steps)
    count, device = len(required), required.device
    subsets = 2 ** required.shape[1]
    width = subsets * beam_size
    # An absent constraint becomes PAD, which is never chosen.
    required = (required + first_member(predictor).vocab_size).where(required >= 0, PAD)
    sizes = torch.tensor([subset.bit_count() for subset in range(subsets)], device=device)

    active = torch.arange(count, device=device)
    generation.keep(active, active[:, None].expand(count, width))
    scores = first_member(predictor).head.bias.new_full((count, subsets, beam_size), -torch.inf)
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
        full_subset = 2 ** (required[active] != PAD).sum(1) - 1
        unfinished = (scores.flatten(1).amax(1) > best_scores[active, full_subset]).nonzero()[:, 0]
        if not len(unfinished):
            break
        active, choices, scores, written = (
            active[unfinished],
            choices[unfinished],
            scores[unfinished],
            written[unfinished].flatten(0, 2),
        )
        generation.keep(unfinished, parents[unfinished].flatten(1))

    # The best caption among those that have met the most constraints.
    met = sizes.where(best_scores > -torch.inf, -1)
    winners = best_scores.where(met == met.amax(1, keepdim=True), -torch.inf).argmax(1)
    return best[torch.arange(count, device=device), winners]


def _extensions(logits: Tensor, scores: Tensor, required: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the scores, parent rows and choices of each subset's best extensions, each [images, subsets, beams]."""
    images, subsets, beams = scores.shape
    log_p = logits.log_softmax(1)
    log_p[:, [PAD, START, UNKNOWN]] = -torch.inf
    rows = torch.arange(len(log_p), device=log_p.device).view(images, subsets, beams)
    targets = required.repeat_interleave(subsets * beams, 0)  # [rows, constraints]
    meeting = scores[..., None] + log_p.gather(1, targets).view(images, subsets, beams, -1)

    # A beam stays in its subset by any other choice, or arrives from a smaller one by meeting a constraint.
    free_log_p, free_choices = top_words(log_p.scatter_(1, targets, -torch.inf), min(beams, log_p.shape[1]))
    staying = scores[..., None] + free_log_p.view(images, subsets, beams, -1)
    options = [
        (staying.flatten(2), rows[..., None].expand_as(staying).flatten(2), free_choices.view(images, subsets, -1))
    ]
    subset = torch.arange(subsets, device=log_p.device)
    for constraint in range(required.shape[1]):
        without = subset & ~(1 << constraint)
        arriving = meeting[:, without, :, constraint].where((without != subset)[:, None], -torch.inf)
        options.append((arriving, rows[:, without], required[:, constraint, None, None].expand_as(rows)))
    all_scores, parents, choices = (torch.cat(column, 2) for column in zip(*options, strict=True))
    scores, picks = all_scores.topk(beams)
    return scores, parents.gather(2, picks), choices.gather(2, picks)

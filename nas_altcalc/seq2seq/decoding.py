"""Writing outputs with one model or an ensemble: batched beam search, of which greedy decoding is the one-beam case."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nas_altcalc.files import Paths, as_paths
from nas_altcalc.messages import InputError, note
from nas_altcalc.seq2seq import END, PAD, START, UNKNOWN
from nas_altcalc.seq2seq.batches import Inputs
from nas_altcalc.seq2seq.model import Generation, Seq2Seq
from nas_altcalc.training.model_folder import ModelFolder

MAX_STEPS, MAX_BEAM = 20, 100
ROWS_PER_BATCH = 250
_BLOCK = 64  # words


class EnsembleGeneration(NamedTuple):
    members: Sequence[Generation]
    weights: Sequence[float]

    def advance(self, choices: Tensor) -> tuple[Tensor, Tensor | None]:
        logits, attentions = zip(*(member.advance(choices) for member in self.members), strict=True)
        if any(attention is None for attention in attentions):
            return self.averaged(logits), None
        pairs = zip(self.weights, attentions, strict=True)
        shares = (weight * attention.mean(1, keepdim=True) for weight, attention in pairs)
        return self.averaged(logits), torch.as_tensor(sum(shares))

    def keep(self, examples: Tensor, parents: Tensor) -> None:
        for member in self.members:
            member.keep(examples, parents)

    def averaged(self, logits: Sequence[Tensor]) -> Tensor:
        pairs = zip(logits, self.weights, strict=True)
        return torch.stack([member.log_softmax(1) + math.log(weight) for member, weight in pairs]).logsumexp(0)


class Ensemble(NamedTuple):
    """Models with one vocabulary. Their probabilities are averaged, by weights that add up to 1."""

    members: Sequence[Seq2Seq]
    weights: Sequence[float]

    def begin(self, inputs: Inputs, max_steps: int, group_size: int = 1) -> EnsembleGeneration:
        return EnsembleGeneration([model.begin(inputs, max_steps, group_size) for model in self.members], self.weights)


Predictor = Seq2Seq | Ensemble


def first_member(predictor: Predictor) -> Seq2Seq:
    """Returns the model, or an ensemble's first, which stands for all in what they have in common."""
    return predictor.members[0] if isinstance(predictor, Ensemble) else predictor


def weighted_folders(paths: Paths, weights: Sequence[float] | None, task: str) -> tuple[list[ModelFolder], list[float]]:
    """Returns the folders, which must hold models of `task`, and each model's share."""
    folders = [ModelFolder(path) for path in as_paths(paths)]
    if not folders:
        raise InputError("Name the folder that `train --out` wrote.")
    weights = list(weights or [1.0] * len(folders))
    if len(weights) != len(folders) or not all(0 < weight < math.inf for weight in weights):
        raise InputError(f"Give one weight above 0 for each of the {len(folders)} models, or none.")
    for folder in folders:
        if folder.task != task:
            raise InputError(
                f"{folder.path} is a model of the task `{folder.task}`, and this needs `{task}`. "
                "`caption` takes captioners, `predict` sequence models, and `evaluate` either kind."
            )
    return folders, [weight / sum(weights) for weight in weights]


def predictor_of(folders: Sequence[ModelFolder], members: list[Seq2Seq], shares: list[float], output: str) -> Predictor:
    if len(members) == 1:
        return members[0]
    listed = ", ".join(f"{folder.path} ({share:.0%})" for folder, share in zip(folders, shares, strict=True))
    note(f"These write each {output} together, as one ensemble: {listed}. To compare them, give one at a time.")
    return Ensemble(members, shares)


def check_beam(beam: int) -> None:
    if not 1 <= beam <= MAX_BEAM:
        raise InputError(f"The beam size must be from 1 to {MAX_BEAM}, not {beam}.")


def max_steps_of(predictor: Predictor) -> int:
    """Returns the length at which decoding stops. A model may write as much as it was trained on."""
    return max(MAX_STEPS, first_member(predictor).max_words)


def beam_search(predictor: Predictor, inputs: Inputs, beam_size: int, max_steps: int = MAX_STEPS) -> Tensor:
    """Returns each example's best output as [examples, max_steps] choices, padded with 0 and without the end."""
    return _search(predictor, inputs, beam_size, 1, max_steps, normalised=beam_size > 1)[0][:, 0]


def n_best(predictor: Predictor, inputs: Inputs, beam_size: int, count: int, max_steps: int) -> tuple[Tensor, Tensor]:
    """Returns [examples, count, max_steps] choices, best first, and their log probabilities (-inf for none)."""
    if not 1 <= count <= MAX_BEAM:
        raise InputError(f"--n-best must be from 1 to {MAX_BEAM}, not {count}.")
    return _search(predictor, inputs, max(beam_size, count), count, max_steps, normalised=True)


@torch.no_grad()
def _search(
    predictor: Predictor, inputs: Inputs, beam_size: int, kept: int, max_steps: int, normalised: bool
) -> tuple[Tensor, Tensor]:
    """Returns the `kept` best outputs and their scores, which a single beam does not need `normalised`."""
    generation = predictor.begin(inputs, max_steps)
    device, count = inputs.features.device, len(inputs.features)
    best = torch.zeros(count, kept, max_steps, dtype=torch.int64, device=device)
    best_scores = first_member(predictor).head.bias.new_full((count, kept), -torch.inf)

    examples = torch.arange(count, device=device)  # those still being searched
    words = torch.full((count, 1), START, device=device)  # [examples, beams]
    scores = torch.zeros_like(best_scores[:, :1])  # [examples, beams]; -inf once a beam has finished
    written = torch.zeros_like(best[:, 0])  # [examples * beams, max_steps]
    for step in range(max_steps):
        logits, _ = generation.advance(words.flatten())
        scores, parents, words = _best_extensions(logits.log_softmax(1) if normalised else logits, scores, beam_size)
        written = written[parents]  # [examples, beams, max_steps]
        written[..., step] = words.masked_fill(words == END, PAD)

        finished = (words == END) | (step == max_steps - 1)
        if finished.any():
            all_scores = torch.cat([best_scores[examples], scores.where(finished, -torch.inf)], 1)
            top_scores, indices = (part[:, :kept] for part in all_scores.sort(dim=1, descending=True, stable=True))
            best[examples] = torch.cat([best[examples], written], 1).take_along_dim(indices[..., None], 1)
            best_scores[examples] = top_scores

        # Scores only fall, so an example is done once no live beam leads the last output that it keeps.
        scores = scores.masked_fill(finished, -torch.inf)
        active = (scores.amax(1) > best_scores[examples, -1]).nonzero()[:, 0]
        if not len(active):
            break
        examples, words, scores = examples[active], words[active], scores[active]
        written = written[active].flatten(0, 1)
        generation.keep(active, parents[active])
    return best, best_scores


@torch.no_grad()
def greedy_to_the_end(predictor: Predictor, inputs: Inputs, steps: int) -> Tensor:
    """Decodes greedily for all `steps`, past the end. It reads no value back, so it works under `vmap`."""
    generation = predictor.begin(inputs, steps)
    choices = [torch.full((len(inputs.features),), START, device=inputs.features.device)]
    banned = torch.tensor([PAD, START, UNKNOWN], device=inputs.features.device)
    for _ in range(steps):
        choices.append(generation.advance(choices[-1])[0].index_fill(1, banned, -torch.inf).argmax(1))
    return torch.stack(choices[1:], 1)


def _best_extensions(gains: Tensor, scores: Tensor, beam_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the scores, parent rows and words of each example's best extensions, each [examples, beams]."""
    examples, beams = scores.shape
    gains[:, [PAD, START, UNKNOWN]] = -torch.inf
    per_row = min(beam_size, gains.shape[1])
    gains, words = top_words(gains, per_row)
    extended = (scores.view(-1, 1) + gains).view(examples, beams * per_row)
    scores, picks = extended.topk(min(beam_size, beams * per_row))
    parents = picks // per_row + beams * torch.arange(examples, device=picks.device)[:, None]
    return scores, parents, words.view(examples, -1).gather(1, picks)


def top_words(gains: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Returns `gains.topk(count)`, but faster on a CPU. The best words lie in the blocks with the best maxima."""
    rows, size = gains.shape
    if size < 2 * count * _BLOCK:
        return gains.topk(count)
    whole = size - size % _BLOCK
    ids = torch.arange(size, device=gains.device)
    blocks = gains[:, :whole].unflatten(1, (-1, _BLOCK)).amax(2).topk(count).indices
    shortlist = torch.cat([ids[:whole].view(-1, _BLOCK)[blocks].flatten(1), ids[whole:].expand(rows, -1)], 1)
    gains, picks = gains.gather(1, shortlist).topk(count)
    return gains, shortlist.gather(1, picks)

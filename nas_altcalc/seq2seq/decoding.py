"""Writing outputs: batched beam search, of which greedy decoding is the case of one beam."""

import torch
from torch import Tensor

from nas_altcalc.messages import InputError
from nas_altcalc.seq2seq.ensemble import Predictor, first_of
from nas_altcalc.seq2seq.model import Inputs
from nas_altcalc.seq2seq.vocabulary import END, PAD, START, UNKNOWN

MAX_STEPS, MAX_BEAM = 20, 100
ROWS_PER_BATCH = 250
_BLOCK = 64  # words


def check_beam(beam: int) -> None:
    if not 1 <= beam <= MAX_BEAM:
        raise InputError(f"The beam size must be from 1 to {MAX_BEAM}, not {beam}.")


def most_steps(predictor: Predictor) -> int:
    """A model may write as much as it was trained on."""
    return max(MAX_STEPS, first_of(predictor).most_words)


def beam_search(predictor: Predictor, inputs: Inputs, beam_size: int, max_steps: int = MAX_STEPS) -> Tensor:
    """Each example's best output as [examples, max_steps] choices, padded with 0 and without the end."""
    return _search(predictor, inputs, beam_size, 1, max_steps, normalised=beam_size > 1)[0][:, 0]


def n_best(predictor: Predictor, inputs: Inputs, beam_size: int, count: int, max_steps: int) -> tuple[Tensor, Tensor]:
    """[examples, count, max_steps] choices, the best first, and their log probabilities: -inf where there are fewer."""
    if not 1 <= count <= MAX_BEAM:
        raise InputError(f"--n-best must be from 1 to {MAX_BEAM}, not {count}.")
    return _search(predictor, inputs, max(beam_size, count), count, max_steps, normalised=True)


@torch.no_grad()
def _search(
    predictor: Predictor, inputs: Inputs, beam_size: int, kept: int, max_steps: int, normalised: bool
) -> tuple[Tensor, Tensor]:
    """A single beam has no rival, so its scores need not be `normalised`."""
    generation = predictor.begin(inputs, max_steps)
    device, count = inputs.features.device, len(inputs.features)
    best = torch.zeros(count, kept, max_steps, dtype=torch.int64, device=device)
    best_scores = first_of(predictor).head.bias.new_full((count, kept), -torch.inf)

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
            rivals = torch.cat([best_scores[examples], scores.where(finished, -torch.inf)], 1)
            top_scores, places = (part[:, :kept] for part in rivals.sort(dim=1, descending=True, stable=True))
            best[examples] = torch.cat([best[examples], written], 1).take_along_dim(places[..., None], 1)
            best_scores[examples] = top_scores

        # Scores only fall, so an example is done once no live beam leads the last output that it keeps.
        scores = scores.masked_fill(finished, -torch.inf)
        going = (scores.amax(1) > best_scores[examples, -1]).nonzero()[:, 0]
        if not len(going):
            break
        examples, words, scores, written = (
            examples[going],
            words[going],
            scores[going],
            written[going].flatten(0, 1),
        )
        generation.keep(going, parents[going])
    return best, best_scores


@torch.no_grad()
def greedy_to_the_end(predictor: Predictor, inputs: Inputs, steps: int) -> Tensor:
    """What one beam chooses, but with the end and whatever follows it. It reads no value, so it passes `vmap`."""
    generation = predictor.begin(inputs, steps)
    choices = [torch.full((len(inputs.features),), START, device=inputs.features.device)]
    banned = torch.tensor([PAD, START, UNKNOWN], device=inputs.features.device)
    for _ in range(steps):
        choices.append(generation.advance(choices[-1])[0].index_fill(1, banned, -torch.inf).argmax(1))
    return torch.stack(choices[1:], 1)


def _best_extensions(gains: Tensor, scores: Tensor, beam_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The scores, parent rows and words of each example's best extensions, each [examples, beams]."""
    examples, beams = scores.shape
    gains[:, [PAD, START, UNKNOWN]] = -torch.inf
    per_row = min(beam_size, gains.shape[1])
    gains, words = top_words(gains, per_row)
    extended = (scores.view(-1, 1) + gains).view(examples, beams * per_row)
    scores, picks = extended.topk(min(beam_size, beams * per_row))
    parents = picks // per_row + beams * torch.arange(examples, device=picks.device)[:, None]
    return scores, parents, words.view(examples, -1).gather(1, picks)


def top_words(gains: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk` over words, which is slow on a CPU. The best words lie in the blocks with the best maxima."""
    rows, size = gains.shape
    if size < 2 * count * _BLOCK:
        return gains.topk(count)
    whole = size - size % _BLOCK
    ids = torch.arange(size, device=gains.device)
    blocks = gains[:, :whole].unflatten(1, (-1, _BLOCK)).amax(2).topk(count).indices
    shortlist = torch.cat([ids[:whole].view(-1, _BLOCK)[blocks].flatten(1), ids[whole:].expand(rows, -1)], 1)
    gains, picks = gains.gather(1, shortlist).topk(count)
    return gains, shortlist.gather(1, picks)

"""Writing captions: batched beam search, of which greedy decoding is the case of one beam."""

import torch
from torch import Tensor

from nas_altcalc.data import END, PAD, START, UNKNOWN
from nas_altcalc.models.captioner import Captioner
from nas_altcalc.models.core import Unrolling
from nas_altcalc.models.lstm import LSTMState

MAX_STEPS = 20


class Generation:
    """A model part-way through some captions. Every image has equally many, in consecutive rows."""

    def __init__(self, model: Captioner, features: Tensor, mask: Tensor | None, max_steps: int) -> None:
        self._model, self._max_steps = model, max_steps
        self._image_drive, self._regions = model.encode(features, mask)
        self._states = model.core.zero_states(len(features))
        self._unrolling = Unrolling(model.core, self._regions, 1, max_steps)

    def advance(self, words: Tensor) -> tuple[Tensor, Tensor]:
        """Read a word in each row. Gives logits [rows, vocabulary] and attention [rows, channels, regions]."""
        step = self._unrolling.step(self._states, self._model.drive(self._image_drive, words))
        self._states = step.states
        return self._model.head.logits(self._model.head.meta_hypothesis(step.outputs)), step.attention

    def keep(self, images: Tensor, parents: Tensor) -> None:
        """Go on with `images` only. `parents` [kept images, captions] are the rows that theirs continue."""
        rows = parents.flatten()
        self._image_drive = self._image_drive.index_select(0, rows)
        self._states = {
            layer: LSTMState(*(part.index_select(0, rows) for part in state)) for layer, state in self._states.items()
        }
        if len(images) < len(self._regions.keys):
            self._regions = self._regions.select(images)
        self._unrolling = Unrolling(self._model.core, self._regions, parents.shape[1], self._max_steps)


@torch.no_grad()
def beam_search(
    model: Captioner, features: Tensor, mask: Tensor | None, beam_size: int, max_steps: int = MAX_STEPS
) -> Tensor:
    """Each image's best caption as [images, max_steps] word ids, padded with 0 and without the end."""
    generation = Generation(model, features, mask, max_steps)
    device, count = features.device, len(features)
    best = torch.zeros(count, max_steps, dtype=torch.int64, device=device)
    best_scores = model.head.bias.new_full((count,), -torch.inf)

    images = torch.arange(count, device=device)  # those still being searched
    words = torch.full((count, 1), START, device=device)  # [images, beams]
    scores = torch.zeros_like(best_scores)[:, None]  # [images, beams]; -inf once a beam has finished
    written = torch.zeros_like(best)  # [images * beams, max_steps]
    for step in range(max_steps):
        logits, _ = generation.advance(words.flatten())
        scores, parents, words = _best_extensions(logits, scores, beam_size)
        written = written[parents]  # [images, beams, max_steps]
        written[..., step] = words.masked_fill(words == END, PAD)

        finished = (words == END) | (step == max_steps - 1)
        top_scores, top_beams = scores.where(finished, -torch.inf).max(1)
        better = top_scores > best_scores[images]
        best[images[better]] = written[better, top_beams[better]]
        best_scores[images[better]] = top_scores[better]

        # Scores only fall, so an image is done once no live beam leads its best finished caption.
        scores = scores.masked_fill(finished, -torch.inf)
        going = (scores.amax(1) > best_scores[images]).nonzero()[:, 0]
        if not len(going):
            break
        images, words, scores, written = (
            images[going],
            words[going],
            scores[going],
            written[going].flatten(0, 1),
        )
        generation.keep(going, parents[going])
    return best


def _best_extensions(logits: Tensor, scores: Tensor, beam_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The scores, parent rows and words of each image's best extensions, each [images, beams]."""
    images, beams = scores.shape
    log_probabilities = logits.log_softmax(1)
    log_probabilities[:, [PAD, START, UNKNOWN]] = -torch.inf
    per_row = min(beam_size, logits.shape[1])
    gains, words = log_probabilities.topk(per_row)
    extended = (scores.view(-1, 1) + gains).view(images, beams * per_row)
    scores, picks = extended.topk(min(beam_size, beams * per_row))
    parents = picks // per_row + beams * torch.arange(images, device=picks.device)[:, None]
    return scores, parents, words.view(images, -1).gather(1, picks)

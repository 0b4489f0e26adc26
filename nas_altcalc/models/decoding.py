"""Writing captions: batched beam search, of which greedy decoding is the case of one beam."""

import torch
from torch import Tensor

from nas_altcalc.data import END, PAD, START, UNKNOWN
from nas_altcalc.models.captioner import Captioner
from nas_altcalc.models.core import Unrolling
from nas_altcalc.models.lstm import LSTMState

MAX_STEPS = 20
_BLOCK = 64  # words


class Generation:
    """A model part-way through some captions. Every image has equally many, in consecutive rows."""

    def __init__(self, model: Captioner, features: Tensor, mask: Tensor | None, max_steps: int) -> None:
        self._model = model
        self._image_drive, self._regions = model.encode(features, mask)
        self._unrolling = Unrolling(model.core, max_steps)
        self._bind(group_size=1)
        self._states = model.core.zero_states(len(features))

    def advance(self, words: Tensor) -> tuple[Tensor, Tensor]:
        """Read a word in each row. Gives logits [rows, vocabulary] and attention [rows, channels, regions]."""
        drive = self._unrolling.drive(self._image_drive, self._model.embed(words))
        self._states, outputs, attention = self._unrolling.step(self._states, drive, self._attend)
        head = self._model.head
        return head.logits(head.meta_hypothesis(outputs)), attention.view(len(words), -1, attention.shape[2])

    def keep(self, images: Tensor, parents: Tensor) -> None:
        """Go on with `images` only. `parents` [kept images, captions] are the rows that theirs continue."""
        rows = parents.flatten()
        self._states = {
            layer: LSTMState(*(part.index_select(1, rows) for part in state)) for layer, state in self._states.items()
        }
        fewer_images = len(images) < len(self._regions.keys)
        if fewer_images:
            self._regions = self._regions.select(images)
        if fewer_images or parents.shape[1] != self._group_size:
            self._image_drive = self._image_drive.index_select(1, rows)
            self._bind(parents.shape[1])

    def _bind(self, group_size: int) -> None:
        keys = self._regions.keys
        images = torch.arange(len(keys) * group_size, device=keys.device) // group_size
        self._group_size, self._attend = group_size, self._unrolling.attending(self._regions, images, group_size)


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
    # A single beam has no rival, so its scores need no normalising.
    gains = logits.log_softmax(1) if beam_size > 1 else logits
    gains[:, [PAD, START, UNKNOWN]] = -torch.inf
    per_row = min(beam_size, logits.shape[1])
    gains, words = _top_words(gains, per_row)
    extended = (scores.view(-1, 1) + gains).view(images, beams * per_row)
    scores, picks = extended.topk(min(beam_size, beams * per_row))
    parents = picks // per_row + beams * torch.arange(images, device=picks.device)[:, None]
    return scores, parents, words.view(images, -1).gather(1, picks)


def _top_words(gains: Tensor, count: int) -> tuple[Tensor, Tensor]:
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

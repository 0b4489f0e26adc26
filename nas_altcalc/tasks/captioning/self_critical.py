"""The reward of a captioner's self-critical training."""

import numpy as np
from torch import Tensor

from nas_altcalc.routing.config import SelfCritical
from nas_altcalc.seq2seq.decoding import MAX_STEPS, most_steps
from nas_altcalc.seq2seq.model import Inputs, Seq2Seq
from nas_altcalc.seq2seq.self_critical import policy_loss
from nas_altcalc.seq2seq.vocabulary import END, PAD
from nas_altcalc.tasks.captioning.data import Split
from nas_altcalc.tasks.captioning.inference.writing import text_of, tokens_of
from nas_altcalc.tasks.captioning.metrics import CiderD
from nas_altcalc.tasks.captioning.model import grounding_of


class Reward:
    """CIDEr-D on token ids, with the frequencies of the whole split.

    The end counts as a word. Without that, models learn to stop on a fragment such as "with a".
    """

    def __init__(self, split: Split) -> None:
        self.vocabulary = split.vocabulary
        self._cider = CiderD([[[*caption, END] for caption in image] for image in split.encoded.uncut()])

    def __call__(self, captions: list[list[int]], images: np.ndarray, steps: int = MAX_STEPS) -> np.ndarray:
        # A caption that ran out of steps never chose to end.
        return self._cider.of_images([words + [END] * (len(words) < steps) for words in captions], images)


def self_critical_loss(
    model: Seq2Seq, images: Inputs, indices: np.ndarray, reward: Reward, settings: SelfCritical
) -> tuple[Tensor, float]:
    """The loss of a batch, and its samples' mean reward. `indices` are the images' places in the reward's split."""

    def rewards(choices: Tensor, places: np.ndarray) -> np.ndarray:
        return reward(_word_ids(model, images, choices, reward), places, most_steps(model))

    return policy_loss(model, images, indices, rewards, settings)


def _word_ids(model: Seq2Seq, images: Inputs, choices: Tensor, reward: Reward) -> list[list[int]]:
    if grounding_of(model) is None:
        return [[word for word in row if word != PAD] for row in choices.tolist()]
    captions = tokens_of(model, images, choices, reward.vocabulary)
    return [reward.vocabulary.encode(text_of(tokens).split()) for tokens in captions]

"""A split's captions as word ids, cut and padded on demand."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Self

import numpy as np

from nas_altcalc.migrations import FIRST_MAX_WORDS
from nas_altcalc.seq2seq.vocabulary import END
from nas_altcalc.tasks.captioning.data.vocabulary import Vocabulary
from nas_altcalc.tasks.ragged import Indices, offsets_of, padded_positions, spans


def usual_words(word_offsets: np.ndarray) -> int:
    """The length that nearly all captions stay within. The longest may be a stray page of text."""
    return max(int(np.quantile(np.diff(word_offsets), 0.99, method="higher")), FIRST_MAX_WORDS)


@dataclass(frozen=True, eq=False)
class EncodedCaptions:
    words: np.ndarray  # [all words of all captions], uncut
    word_offsets: np.ndarray  # [captions + 1] into `words`
    caption_offsets: np.ndarray  # [images + 1] into the captions

    @classmethod
    def encode(cls, images: Sequence[Sequence[Sequence[str]]], vocabulary: Vocabulary) -> Self:
        """`images` holds words per caption per image."""
        return cls.of_ids([[vocabulary.encode(caption) for caption in image] for image in images])

    @classmethod
    def of_ids(cls, images: Sequence[Sequence[Sequence[int]]]) -> Self:
        captions = list(chain.from_iterable(images))
        words = np.fromiter(chain.from_iterable(captions), dtype=np.int32)
        return cls(words, offsets_of(map(len, captions)), offsets_of(map(len, images)))

    def uncut(self) -> list[list[list[int]]]:
        """The ids of each caption of each image."""
        words = self.words.tolist()
        captions = [words[start:stop] for start, stop in pairwise(self.word_offsets.tolist())]
        return [captions[start:stop] for start, stop in pairwise(self.caption_offsets.tolist())]

    def batch(self, indices: Indices, max_words: int) -> np.ndarray:
        present, captions = padded_positions(*spans(self.caption_offsets, indices))
        starts, lengths = spans(self.word_offsets, captions)
        written, positions = padded_positions(starts, np.minimum(lengths, max_words))
        rows = np.zeros(written.shape, dtype=np.int64)  # [captions, words]
        rows[written] = self.words[positions]
        batch = np.zeros((*present.shape, written.shape[1]), dtype=np.int64)
        batch[present] = rows
        return batch

    def token_counts(self, max_words: int, vocabulary_size: int) -> np.ndarray:
        lengths = np.diff(self.word_offsets)
        place_in_caption = np.arange(len(self.words)) - np.repeat(self.word_offsets[:-1], lengths)
        counts = np.bincount(self.words[place_in_caption < max_words], minlength=vocabulary_size)
        counts[END] = len(lengths)
        return counts[:vocabulary_size]  # without visual steps

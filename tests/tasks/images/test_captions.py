from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from nas_altcalc.seq2seq import END, PAD, UNKNOWN
from nas_altcalc.tasks.images.tokenizers import split_words
from nas_altcalc.tasks.images.vocabulary import EncodedCaptions, Vocabulary

VOCABULARY = Vocabulary(["a", "b", "c"])
CAPTION = st.lists(st.sampled_from("abcz"), min_size=1, max_size=8)
IMAGES = st.lists(st.lists(CAPTION, min_size=1, max_size=4), min_size=1, max_size=5)


def encoded(images):
    return EncodedCaptions.of_ids([[VOCABULARY.encode(caption) for caption in image] for image in images])


def test_a_vocabulary_encodes_and_decodes():
    assert len(VOCABULARY) == 7
    assert VOCABULARY.encode(["c", "zebra", "<pad>"]) == [6, UNKNOWN, UNKNOWN]
    assert VOCABULARY.decode([4, 5, END, 6]) == VOCABULARY.decode(np.array([4, 5, PAD, 6])) == "a b"
    assert Vocabulary(("a", "b", "c")) == VOCABULARY != Vocabulary(["c", "b", "a"])


def test_training_words_are_the_scored_tokens_less_brackets():
    assert split_words("A man's (red) T-shirt.") == ["a", "man", "'s", "red", "t-shirt"]


@settings(derandomize=True, deadline=None)
@given(IMAGES, st.integers(1, 9), st.data())
def test_a_batch_is_the_chosen_captions_cut_and_padded(images, max_words, data):
    indices = data.draw(st.lists(st.integers(0, len(images) - 1), min_size=1, max_size=6))
    chosen = [[VOCABULARY.encode(caption[:max_words]) for caption in images[index]] for index in indices]
    longest = max(len(caption) for image in chosen for caption in image)
    expected = np.zeros((len(chosen), max(map(len, chosen)), longest), dtype=np.int64)
    for row, image in enumerate(chosen):
        for column, caption in enumerate(image):
            expected[row, column, : len(caption)] = caption
    batch = encoded(images).batch(indices, max_words)
    np.testing.assert_array_equal(batch, expected, strict=True)


@settings(derandomize=True, deadline=None)
@given(IMAGES, st.integers(1, 9))
def test_token_counts_are_those_of_the_targets(images, max_words):
    targets = [[*VOCABULARY.encode(caption[:max_words]), END] for image in images for caption in image]
    expected = Counter(token for caption in targets for token in caption)
    counts = encoded(images).token_counts(max_words, len(VOCABULARY))
    assert counts.tolist() == [expected[token] for token in range(len(VOCABULARY))]

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider

from nas_altcalc.messages import InputError
from nas_altcalc.tasks.captioning.cider import CiderD
from nas_altcalc.tasks.images.tokenizers import tokenize

# Few words, so that n-grams match and repeat. No reference has x or y.
REFERENCE = st.lists(st.sampled_from("abcd"), max_size=10)
CANDIDATE = st.lists(st.sampled_from("abcdxy"), max_size=14)
IMAGES = st.lists(st.tuples(CANDIDATE, st.lists(REFERENCE, min_size=1, max_size=4)), min_size=1, max_size=6)


def official(candidates, references):
    return Cider().compute_score(
        {image: [" ".join(tokens) for tokens in captions] for image, captions in enumerate(references)},
        {image: [" ".join(tokens)] for image, tokens in enumerate(candidates)},
    )


@settings(derandomize=True, deadline=None, max_examples=300)
@given(IMAGES.filter(lambda images: any(any(references) for _, references in images)))
def test_every_image_scores_as_in_pycocoevalcap(images):
    candidates, references = zip(*images, strict=True)
    mean, per_image = official(candidates, references)
    cider = CiderD(references)
    np.testing.assert_allclose(cider.per_image(candidates), per_image, rtol=0, atol=1e-9)
    assert cider.score(candidates) == pytest.approx(mean, abs=1e-9)


def test_real_captions_score_the_same(flickr8k_captions):
    candidates = [tokenize(captions[0]) for captions in flickr8k_captions]
    references = [[tokenize(caption) for caption in captions[1:]] for captions in flickr8k_captions]
    _, expected = official(candidates, references)
    np.testing.assert_allclose(CiderD(references).per_image(candidates), expected, rtol=0, atol=1e-9)


def test_nothing_scores_zero():
    assert CiderD([[["a"]], [["b"]]]).score([[], []]) == 0
    assert CiderD([[[]], [[]]]).score([["a"], []]) == 0


@pytest.mark.parametrize(
    ("references", "message"),
    [([], "no images"), ([[["a"]], []], "position 1 has no reference"), ([[["a"]]] * 3, "2 captions for 3")],
)
def test_captions_that_do_not_pair_up_are_refused(references, message):
    with pytest.raises(InputError, match=message):
        CiderD(references).score([["a"], ["b"]])

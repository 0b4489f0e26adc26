import numpy as np
import pytest

from nas_altcalc import InputError, load_config
from nas_altcalc.tasks.captioning.captioner import new_model
from tests.support import tiny

GLOVE = "3 3\nDog 9 9 9\ndog 1 2 2\nDOG 8 8 8\ndog food 7 7 7\nCat 2 4 4\n. . . 6 6 6\nzebra 5 5 5\n"


def with_glove(inputs, text):
    (inputs.folder / "glove.txt").write_text(text)
    return inputs.dataset(glove=inputs.folder / "glove.txt")


def test_the_vocabularys_vectors_are_stored(inputs):
    plain = inputs.dataset()
    dataset = with_glove(inputs, GLOVE)
    assert dataset.vocabulary.decode(dataset.word_vectors.ids) == "dog cat"
    assert dataset.word_vectors.values.tolist() == [[1, 2, 2], [2, 4, 4]]
    assert plain.word_vectors is None
    assert dataset.digest != plain.digest


@pytest.mark.parametrize("size", [2, 3, 8])
def test_embeddings_of_any_size_start_from_them(inputs, size):
    config = load_config(tiny(architecture={"embedding_size": size}))
    random = new_model(config, inputs.dataset()).embedding.weight.detach().numpy()
    dataset = with_glove(inputs, GLOVE)
    started = new_model(config, dataset).embedding.weight.detach().numpy()
    ids = dataset.word_vectors.ids
    dog, cat = rows = started[ids, :3]
    np.testing.assert_allclose(cat, 2 * dog, atol=1e-6)
    assert np.square(rows).mean() == pytest.approx(1)
    started[ids, :3] = random[ids, :3]
    np.testing.assert_array_equal(started, random)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dog 1 2\nthe 1", "line 2: expected a word and 2"),
        ("the 1 2\ndog 1 2 3", "line 2"),
        ("dog 1 nan", "line 1"),
        ("hund 1 2", "for no word"),
    ],
)
def test_a_broken_file_is_explained(inputs, text, message):
    with pytest.raises(InputError, match=message):
        with_glove(inputs, text)

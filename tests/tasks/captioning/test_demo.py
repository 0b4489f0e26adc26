import numpy as np
import pytest

from nas_altcalc.tasks.captioning.cider import CiderD
from nas_altcalc.tasks.captioning.demo import demo_dataset
from nas_altcalc.tasks.captioning.store import open_dataset
from nas_altcalc.tasks.images.tokenizers import tokenize


def test_the_scenes_are_the_same_every_time():
    assert demo_dataset.__wrapped__().digest == open_dataset("demo").digest


def test_the_scenes_have_varying_regions_and_five_captions():
    demo = open_dataset("demo")
    train = demo.split("train")
    features, mask = train.features(range(len(train)))
    assert demo.sizes == {"train": 1000, "val": 200, "test": 200}
    assert set(mask.sum(axis=1)) == {3, 4, 5, 6}
    assert not features[~mask].any()
    assert (features[mask] * demo.feature_scale).std() == pytest.approx(1, abs=1e-4)
    written = [demo.vocabulary.decode(ids).split() for ids in train.captions([7], 20)[0]]
    assert len(written) == 5
    assert written == [tokenize(text) for text in train.references[7]]


def test_features_tell_of_the_captions_but_copying_is_far_from_perfect():
    train, val = (open_dataset("demo").split(name) for name in ("train", "val"))
    seen, unseen = (split.features(range(len(split)))[0].sum(axis=1) for split in (train, val))
    nearest = np.linalg.norm(unseen[:, None] - seen, axis=2).argmin(axis=1)
    cider = CiderD([[tokenize(text) for text in texts[1:]] for texts in val.references])
    blind, copied, true = (
        cider.score([tokenize(texts[0]) for texts in chosen])
        for chosen in (train.references[:200], [train.references[i] for i in nearest], val.references)
    )
    assert 2 * blind < copied < true / 2
    assert true < 5  # of 10: even a scene's own captions differ

import json

import numpy as np
import pytest

from nas_altcalc import InputError, caption
from tests.support import ROOT

MODEL = ROOT / "tests" / "stored" / "format-1" / "model"
WIDTH = json.loads((MODEL / "model.json").read_text())["feature_size"]


@pytest.fixture
def ids_of(tmp_path):
    def ids_of(*names, models=MODEL, **options):
        np.savez(features := tmp_path / "features.npz", ids=names, features=np.ones((len(names), 2, WIDTH)))
        return [result["image_id"] for result in caption(models, features=features, beam=1, **options)]

    return ids_of


def test_ids_are_taken_from_names_only_when_asked(ids_of):
    names = ["COCO_test2014_000000000042.jpg", "test2017/000000000007.jpg", "9"]
    assert ids_of(*names) == names
    assert ids_of(*names, coco_ids=True) == [42, 7, 9]


@pytest.mark.parametrize(("name", "message"), [("dog.jpg", "no COCO id: 1 .*--image-info"), ("b/01", "both have")])
def test_names_that_give_no_id_of_their_own_are_refused(ids_of, name, message):
    with pytest.raises(InputError, match=message):
        ids_of("a/1.jpg", name, coco_ids=True)


def test_image_info_gives_the_ids_and_picks_the_images(ids_of, tmp_path, caplog):
    images = [{"id": id_, "file_name": name} for id_, name in {0: "dog.jpg", 5: "cat.jpg", 6: "owl.jpg"}.items()]
    (info := tmp_path / "image_info.json").write_text(json.dumps({"images": images}))
    assert ids_of("test/dog.jpg", "cow.jpg", "5", image_info=info) == [0, 5]
    assert "does not list them: 1 (cow.jpg)" in caplog.text
    assert "a test server will ask for: 1 (6)" in caplog.text

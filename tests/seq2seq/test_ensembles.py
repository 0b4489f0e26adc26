import json

import numpy as np
import pytest

from nas_altcalc import InputError, caption, evaluate, train
from nas_altcalc.tasks.captioning.store import open_dataset
from tests.support import run_command, tiny

BRIEFLY = {"epochs": 1, "steps_per_epoch": 60, "batch_size": 8, "learning_rate": 3e-2, "max_words": 16}


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    folder = tmp_path_factory.mktemp("members")
    architectures = {"twins": {"channels": 2}, "single": {"decoder": "single", "context": "aoa", "hidden_size": 12}}
    return [
        train(tiny(architecture=own, training=BRIEFLY), folder / name).folder for name, own in architectures.items()
    ]


def test_unlike_models_join_by_their_weights(members):
    first, second = (evaluate(member, metrics="cider") for member in members)
    assert evaluate(members, weights=[1e9, 1], metrics="cider") == first
    assert evaluate(members, weights=[1, 1e9], metrics="cider") == second
    together = json.loads(run_command("evaluate", *members, "--metrics", "cider", "--json").stdout)
    assert together == pytest.approx(evaluate(members, weights=[2, 2], metrics="cider"))
    assert together["CIDEr"] not in (first["CIDEr"], second["CIDEr"])


def test_caption_gives_an_ensembles_captions(members, tmp_path):
    split = open_dataset("demo").split("test")
    np.savez(tmp_path / "features.npz", **{split.ids[image]: split.regions.of_image(image) for image in range(8)})
    evaluate(members, out=tmp_path / "results.json", metrics="cider")
    assert (
        caption(members, features=tmp_path / "features.npz") == json.loads((tmp_path / "results.json").read_text())[:8]
    )


@pytest.mark.parametrize("weights", [[1], [1, 0], [1, float("nan")]])
def test_weights_are_checked(members, weights):
    with pytest.raises(InputError, match="one weight above 0 for each of the 2 models"):
        evaluate(members, weights=weights)

import json

import pytest

from experiments.published_models import clips
from nas_altcalc import evaluate, prepare, train


@pytest.mark.parametrize(("refiner", "low", "high"), [("none", 0.3, 0.65), ("bilstm", 0.95, 1)])
def test_the_order_of_events_is_learned_by_the_bidirectional_lstm_alone(refiner, low, high, tmp_path):
    captions, features = clips.write(tmp_path)
    prepare(captions, tmp_path / "clips.h5", features=features)
    train(clips.config(refiner), tmp_path / "model", data=tmp_path / "clips.h5")
    evaluate(tmp_path / "model", beam=1, metrics="cider", out=tmp_path / "results.json")
    true = {entry["video_id"]: entry["caption"] for entry in json.loads(captions.read_text())["sentences"]}
    right = [
        entry["caption"] == true[entry["image_id"]] for entry in json.loads((tmp_path / "results.json").read_text())
    ]
    assert low <= sum(right) / len(right) <= high

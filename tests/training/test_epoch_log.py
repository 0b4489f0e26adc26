import csv

from nas_altcalc import train
from tests.support import tiny


def test_a_training_that_began_on_a_gpu_goes_on_without_one(tmp_path, monkeypatch):
    config = tiny(training={"schedule": "step", "epochs": 1})
    with monkeypatch.context() as on_a_gpu:
        on_a_gpu.setattr("nas_altcalc.training.trainer.replayed", lambda *_: True)
        train(config, tmp_path)
    train(config, tmp_path, overrides={"training.epochs": 2})
    rows = csv.DictReader((tmp_path / "epochs.csv").read_text().splitlines())
    assert [row["graphed"] for row in rows] == ["True", ""]

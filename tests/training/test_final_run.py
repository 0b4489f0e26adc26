import csv
import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from nas_altcalc import InputError, evaluate, train
from nas_altcalc.commands import train as final_run
from nas_altcalc.files.writing import claiming
from nas_altcalc.tasks.captioning.scorer import Scorer
from nas_altcalc.tasks.captioning.store import open_dataset
from nas_altcalc.tasks.captioning.task import Captioning
from nas_altcalc.training.trainer import Trainer
from tests.support import tiny

TWINS = tiny(architecture={"channels": 2}, training={"epochs": 3, "scheduled_sampling": 0.2})


def interrupt_at(step):
    def progress(done, total, epochs):
        if done == step:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize("step", [1, 5])
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(step, tmp_path):
    train(TWINS, tmp_path / "unbroken")
    with pytest.raises(KeyboardInterrupt):
        train(TWINS, tmp_path / "broken", progress=interrupt_at(step))
    assert [epoch.epoch for epoch in train(TWINS, tmp_path / "broken").epochs] == [1, 2, 3]
    for name in ("checkpoint.safetensors", "weights.safetensors"):
        files = [load_file(tmp_path / folder / name) for folder in ("unbroken", "broken")]
        torch.testing.assert_close(*files, rtol=0, atol=0)


def test_the_best_epoch_on_validation_is_kept(tmp_path, monkeypatch):
    scores, biases = iter([0.1, 0.3, 0.2]), []
    monkeypatch.setattr(
        Trainer, "_validate", lambda self: biases.append(self.model.head.bias.clone()) or (next(scores), 0.0)
    )
    assert train(TWINS, tmp_path).best.epoch == 2
    assert torch.equal(load_file(tmp_path / "weights.safetensors")["head.bias"], biases[1])
    header, *rows = (tmp_path / "epochs.csv").read_text().splitlines()
    assert header.startswith("epoch,train_loss,val_loss,cider,learning_rate,clamped")
    assert len(rows) == 3


def test_another_routing_is_refused_although_its_shapes_fit(tmp_path):
    train(TWINS, tmp_path)
    with pytest.raises(InputError, match=r'routing\.language was "per_channel" and is now "ring"'):
        train(TWINS, tmp_path, overrides={"routing.language": "ring"})
    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace("language: per_channel", "language: ring"))
    with pytest.raises(InputError, match="routing or architecture differs"):
        evaluate(tmp_path)


def test_other_data_is_refused(tmp_path, monkeypatch):
    train(TWINS, tmp_path)
    monkeypatch.setattr(final_run, "open_task", lambda name: Captioning(replace(open_dataset(name), digest="other")))
    with pytest.raises(InputError, match="not the data that it was trained on"):
        train(TWINS, tmp_path)


def test_only_the_step_schedule_can_be_given_more_epochs(tmp_path):
    train(tiny(), tmp_path / "linear")
    with pytest.raises(InputError, match=r"training\.epochs was 2"):
        train(tiny(training={"epochs": 3}), tmp_path / "linear")
    train(tiny(training={"schedule": "step"}), tmp_path / "step")
    assert len(train(tiny(training={"schedule": "step", "epochs": 3}), tmp_path / "step").epochs) == 3


def test_a_folder_in_use_or_of_other_files_is_left_alone(tmp_path):
    with claiming(tmp_path, "training"), pytest.raises(InputError, match="Another training"):
        train(tiny(), tmp_path)
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(InputError, match="not empty"):
        train(tiny(), tmp_path)
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_evaluate_scores_the_captions_that_it_writes(tmp_path):
    train(tiny(training={"steps_per_epoch": 10, "learning_rate": 0.05}), tmp_path / "model")
    scores = evaluate(tmp_path / "model", split="val", beam=1, out=tmp_path / "captions.json")
    written, split = json.loads((tmp_path / "captions.json").read_text()), open_dataset("demo").split("val")
    assert [row["image_id"] for row in written] == split.ids
    assert scores == Scorer()([row["caption"] for row in written], split.references)
    assert scores["Bleu_1"] > 0


def cut(path):
    path.write_bytes(path.read_bytes()[:-50])


def end_in_zeros(path):
    path.write_bytes(path.read_bytes()[:-4000] + bytes(4000))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("weights.safetensors", cut),
        ("weights.safetensors", end_in_zeros),
        ("model.json", cut),
        ("config.yaml", lambda path: path.write_text("architecture: {hidden")),
    ],
)
def test_a_damaged_model_is_named_and_training_again_fixes_it(tmp_path, name, damage):
    train(config := tiny(training={"epochs": 1}), tmp_path)
    whole = (tmp_path / name).read_bytes()
    damage(tmp_path / name)
    with pytest.raises(InputError, match=name):
        evaluate(tmp_path)
    train(config, tmp_path)
    assert (tmp_path / name).read_bytes() == whole


@pytest.mark.parametrize("damage", [cut, end_in_zeros])
@pytest.mark.parametrize("name", ["checkpoint.safetensors", "before-cooldown/checkpoint.safetensors"])
def test_a_damaged_checkpoint_is_named_and_costs_no_weights(tmp_path, name, damage):
    train(config := tiny(training={"epochs": 2, "schedule": "cooldown"}), tmp_path)
    weights = (tmp_path / "weights.safetensors").read_bytes()
    damage(tmp_path / name)
    with pytest.raises(InputError, match=f"{name} is .*damaged.*train again into another folder"):
        train(config, tmp_path, overrides={"training.epochs": 3})
    assert (tmp_path / "weights.safetensors").read_bytes() == weights


def test_a_training_that_began_on_a_gpu_goes_on_without_one(tmp_path, monkeypatch):
    config = tiny(training={"schedule": "step", "epochs": 1})
    with monkeypatch.context() as on_a_gpu:
        on_a_gpu.setattr("nas_altcalc.training.trainer.replayed", lambda *_: True)
        train(config, tmp_path)
    train(config, tmp_path, overrides={"training.epochs": 2})
    rows = csv.DictReader((tmp_path / "epochs.csv").read_text().splitlines())
    assert [row["graphed"] for row in rows] == ["True", ""]

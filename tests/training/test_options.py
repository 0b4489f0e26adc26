"""Optimisers, schedules, early stopping, training further and TensorBoard."""

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

from nas_altcalc import InputError, load_config, load_space, train
from nas_altcalc.cli import app
from nas_altcalc.routing import candidate_key, output_rates
from nas_altcalc.tasks import open_task
from nas_altcalc.training import schedules
from nas_altcalc.training.trainer import Trainer
from tests.pretend_runs import searched
from tests.support import tiny


def rates(steps_per_epoch, **training):
    settings = load_config({"training": {"learning_rate": 1, **training}}).training
    return [schedules.learning_rate(settings, n, steps_per_epoch) for n in range(settings.epochs * steps_per_epoch)]


def same_weights(first, second, name="weights.safetensors"):
    one, other = (load_file(folder / name) for folder in (first, second))
    return all(torch.equal(one[key], other[key]) for key in one)


def test_the_cosine_schedule_is_torchs_after_its_warm_up():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    annealing, expected = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 18), [0.5, 1]
    for _ in range(18):
        expected += annealing.get_last_lr()
        optimizer.step()
        annealing.step()
    assert rates(10, epochs=2, schedule="cosine") == pytest.approx(expected)


def test_the_cooldown_schedule_shares_its_start_with_every_longer_one():
    assert rates(4, epochs=5, schedule="cooldown") == [0.5, *[1] * 16, 0.75, 0.5, 0.25]
    longest = rates(7, epochs=40, schedule="cooldown")
    for epochs in range(1, 30):
        config = load_config({"training": {"epochs": epochs, "schedule": "cooldown"}})
        shared = 7 * schedules.shared_epochs(config.training)
        assert rates(7, epochs=epochs, schedule="cooldown")[:shared] == longest[:shared]


@pytest.mark.parametrize(
    ("optimizer", "left"), [("adamw", lambda w: 0.95 * w), ("adam", lambda w: w - 0.1 * w / (w.abs() + 2e-8))]
)
def test_weight_matrices_decay_and_biases_do_not(optimizer, left):
    config = load_config(tiny(training={"optimizer": optimizer, "weight_decay": 0.5}))
    trainer = Trainer(config, open_task("demo"), torch.device("cpu"))
    before = {name: parameter.detach().clone() for name, parameter in trainer.model.named_parameters()}
    trainer.update.set_rate(0.1)
    trainer.update.descend(0 * sum(parameter.sum() for parameter in trainer.model.parameters()))
    after = dict(trainer.model.named_parameters())
    torch.testing.assert_close(after["head.weight"], left(before["head.weight"]), atol=1e-4, rtol=0)
    assert all(torch.equal(after[name], before[name]) for name in before if "bias" in name)


def test_settings_that_change_no_training_change_no_key():
    def key(**training):
        return candidate_key(load_config({"format_version": 1, "training": training}))

    assert key() == key(optimizer="adamw") == key(patience=2) == key(output_dropout=0)
    assert len({key(), key(weight_decay=0.1), key(weight_decay=0.1, optimizer="adamw"), key(output_dropout=0.1)}) == 4


def test_one_output_rate_can_be_searched():
    space = load_space(tiny(architecture={"channels": 2}, training={"output_dropout": {"low": 0, "high": 0.4}}))
    assert output_rates(space.config({"training.output_dropout": 0.3})) == (0.3, 0.3)
    assert output_rates(space.baseline("up_down")) == (0.2,)
    listed = load_space(tiny(training={"output_dropout": ["none", "1e-1", "paper"]})).choices
    assert listed["training.output_dropout"].values == ("none", 0.1, "paper")


@pytest.mark.parametrize("first", [1, 3])
def test_a_finished_model_trained_further_is_an_unbroken_one(tmp_path, first):
    settings = tiny(training={"schedule": "cooldown", "optimizer": "adamw", "weight_decay": 0.1})
    for name, lengths in {"short": [first], "further": [first, 4, 6], "long": [6]}.items():
        for epochs in lengths:
            train(settings, tmp_path / name, overrides={"training.epochs": epochs})
    further = tmp_path / "further"
    assert same_weights(further, tmp_path / "long")
    assert same_weights(further, tmp_path / "long", "checkpoint.safetensors")
    assert same_weights(further / f"after-{first}-epochs", tmp_path / "short")
    with pytest.raises(InputError, match=r"training\.dropout"):
        train(settings, further, overrides={"training.epochs": 8, "training.dropout": 0})
    assert same_weights(further, tmp_path / "long", "checkpoint.safetensors")

    logged = EventAccumulator(str(further / "tensorboard")).Reload().Scalars("validation/loss")
    epochs = train(settings, further, overrides={"training.epochs": 6}).epochs
    assert [event.value for event in logged] == pytest.approx([epoch.val_loss for epoch in epochs])


def test_a_searchs_curves_are_written_for_tensorboard(tmp_path):
    run = searched(tmp_path / "run", lambda job, epoch, seed: job.trial + epoch / 4)
    for _ in range(2):
        assert CliRunner().invoke(app, ["results", str(run), "--tensorboard", str(tmp_path / "logs")]).exit_code == 0
    logged = EventAccumulator(str(tmp_path / "logs" / "trial-2" / "seed-0")).Reload().Scalars("validation/CIDEr")
    assert [(event.step, event.value) for event in logged] == [(1, 2.25), (2, 2.5)]


def test_training_stops_when_patience_runs_out_and_goes_on_with_more(tmp_path, monkeypatch):
    scores = [0.1, 0.3, 0.2, 0.3, 0.4, 0.1, 0.1, 0.1, 0.1, 0.1]
    monkeypatch.setattr(Trainer, "_validate", lambda trainer: (scores[len(trainer.history)], 0))
    settings = tiny(training={"epochs": 20, "patience": 2, "steps_per_epoch": 1})
    for _ in range(2):
        stopped = train(settings, tmp_path)
        assert (len(stopped.epochs), stopped.best.epoch) == (4, 2)
    more = {"training.patience": 3}
    assert len(train(settings, tmp_path, overrides=more).epochs) == 8
    with pytest.raises(InputError, match="patience"):
        train(settings, tmp_path)
    staged = train(settings, tmp_path, overrides=more | {"training.self_critical.epochs": 2})
    assert [epoch.reward is None for epoch in staged.epochs] == [True] * 8 + [False] * 2

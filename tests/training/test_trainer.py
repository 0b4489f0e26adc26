import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from nas_altcalc import load_config
from nas_altcalc.tasks import open_task
from nas_altcalc.tasks.captioning.store import open_dataset
from nas_altcalc.tasks.captioning.task import Captioning
from nas_altcalc.training import schedules
from nas_altcalc.training.trainer import Diverged, Trainer
from tests.support import tiny

CPU = torch.device("cpu")


def trainer(dataset=None, device=CPU, **sections):
    return Trainer(load_config(tiny(**sections)), Captioning(dataset or open_dataset("demo")), device)


def settings(**training):
    return load_config({"training": training}).training


def test_the_linear_schedule_warms_up_for_a_tenth_and_falls_towards_zero():
    rates = [schedules.learning_rate(settings(epochs=2, learning_rate=9), step, 10) for step in range(20)]
    assert rates == pytest.approx([4.5, 9, *np.arange(9, 0, -0.5)])


def test_the_papers_schedules():
    recipe = load_config("up_down").training
    rates = [schedules.learning_rate(recipe, epoch * 7 + 6, 7) for epoch in (0, 2, 3, 29)]
    assert rates == pytest.approx([5e-4, 5e-4, 4e-4, 5e-4 * 0.8**9])
    assert [schedules.sampling_probability(recipe, n) for n in (4, 5, 10, 99)] == [0, 0.05, 0.1, 0.25]


def test_short_epochs_go_on_through_one_shuffle():
    def images(steps):
        return np.concatenate(list(schedules.batch_indices(10, settings(batch_size=3), steps))).tolist()

    first_pass = images(range(2)) + images(range(2, 4))
    assert sorted(first_pass) == sorted(images(range(4, 8))) == list(range(10))
    assert first_pass != images(range(4, 8))


def test_one_seed_gives_one_result_and_leaves_the_callers_randomness_alone():
    def outcome(seed):
        run = trainer(architecture={"channels": 2}, training={"seed": seed, "scheduled_sampling": 0.3})
        before = torch.get_rng_state()
        run.run_epoch()
        assert torch.equal(before, torch.get_rng_state())
        torch.rand(3)
        return torch.cat([parameter.flatten() for parameter in run.model.parameters()])

    assert torch.equal(outcome(0), outcome(0))
    assert not torch.equal(outcome(0), outcome(1))


def test_the_output_bias_and_feature_scale_come_from_the_data():
    dataset, model = open_dataset("demo"), trainer().model
    counts = dataset.split("train").token_counts(6)
    assert model.head.bias.exp()[2].item() == pytest.approx(counts[2] / counts.sum(), rel=0.01)
    assert model.encoder.feature_scale.item() == pytest.approx(dataset.feature_scale)
    assert trainer(training={"scale_features": False}).model.encoder.feature_scale == 1


@pytest.mark.parametrize(("key", "order"), [("clip_value", math.inf), ("clip_norm", 2)])
def test_gradients_are_clipped(key, order):
    run = trainer(training={key: 1e-3})
    run.update(next(run.task.batches(run.model, [np.arange(4)])), 1e-3)
    # After one update Adam's first moment is a tenth of the gradient that it was given.
    given = torch.cat([10 * state["exp_avg"].flatten() for state in run.update.optimizer.state.values()])
    assert given.norm(order).item() == pytest.approx(1e-3, rel=1e-3)


def test_training_never_opens_the_test_split():
    demo, opened = open_dataset("demo"), []
    trainer(replace(demo, load=lambda name: opened.append(name) or demo.split(name))).run_epoch()
    assert sorted(opened) == ["train", "val"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_demo_is_learned(device):
    sizes = {"hidden_size": 32, "embedding_size": 32, "attention_size": 16}
    training = {"epochs": 2, "learning_rate": 0.02, "dropout": 0}
    config = load_config({"architecture": sizes, "training": training})
    run = Trainer(config, open_task("demo"), torch.device(device))
    first, second = run.run_epoch(), run.run_epoch()
    assert second.val_loss < first.val_loss
    assert second.score > 1.5
    assert second.clamped == 0


def test_a_loss_that_is_not_a_number_stops_training():
    with pytest.raises(Diverged, match="learning_rate"):
        trainer(training={"learning_rate": 1e38, "clip_norm": None}).run_epoch()


def test_training_needs_none_of_the_search_libraries(tmp_path):
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['ray', 'optuna', 'plotly', 'pycocoevalcap', 'pandas']));"
        f"import nas_altcalc; print(len(nas_altcalc.train({tiny()!r}, {str(tmp_path)!r}).epochs))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "2\n"

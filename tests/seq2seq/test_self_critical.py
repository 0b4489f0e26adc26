import math
from collections import Counter

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from nas_altcalc import InputError, evaluate, train
from nas_altcalc.routing.config import SelfCritical
from nas_altcalc.seq2seq import END, PAD, START
from nas_altcalc.seq2seq.batches import Inputs
from nas_altcalc.seq2seq.decoding import beam_search
from nas_altcalc.seq2seq.self_critical import sample
from nas_altcalc.tasks.captioning.store import open_dataset
from nas_altcalc.tasks.captioning.task import Reward, self_critical_loss
from nas_altcalc.training.schedules import self_critical_rate
from nas_altcalc.training.trainer import Trainer
from tests.nn import paper
from tests.nn.any_routing import assert_same_loss_and_gradients, small_batch, small_model
from tests.pretend import Search, run_through
from tests.support import tiny
from tests.training.test_final_run import interrupt_at

TWO_STAGES = tiny(training={"self_critical": {"epochs": 2, "learning_rate": 1e-2}})


def plain_cider(candidate, references, corpus):
    def grams(words, n):
        return Counter(tuple(words[i : i + n]) for i in range(len(words) - n + 1))

    total = 0
    for n in range(1, 5):
        frequency = Counter(gram for image in corpus for gram in {g for words in image for g in grams(words, n)})
        own, *others = (
            {g: count * math.log(len(corpus) / max(frequency[g], 1)) for g, count in grams(words, n).items()}
            for words in (candidate, *references)
        )
        for theirs, words in zip(others, references, strict=True):
            overlap = sum(min(own[g], theirs[g]) * theirs[g] for g in own.keys() & theirs.keys())
            norms = math.hypot(*own.values()) * math.hypot(*theirs.values())
            total += overlap / (norms or 1) * math.exp(-((len(candidate) - len(words)) ** 2) / 72)
    return 10 * total / 4 / len(references)


def test_the_reward_has_the_end_and_the_frequencies_of_the_whole_split():
    split = open_dataset("demo").split("val")
    corpus = [[[*words, END] for words in image] for image in split.encoded.uncut()]
    images, endless = [7, 7, 150, 3, 3], [4] * 20
    captions = [corpus[7][0][:-1], corpus[7][0][:3], corpus[9][1][:-1], [], endless]
    ended = [[*words, END] for words in captions[:-1]] + [endless]
    expected = [plain_cider(words, corpus[image], corpus) for words, image in zip(ended, images, strict=True)]
    np.testing.assert_allclose(Reward(split)(captions, np.array(images)), expected, atol=1e-12)
    assert expected[0] > 2


@pytest.mark.parametrize("baseline", ["greedy", "mean"])
def test_the_loss_is_the_published_one(baseline):
    model, (features, _, mask) = small_model({"preset": "nttud_v1"}), small_batch()
    images, indices = Inputs(features, mask), np.array([5, 0, 9])

    def reward(captions, images, steps=None):
        return np.array([sum(words) % 7 + image * len(words) for words, image in zip(captions, images, strict=True)])

    torch.manual_seed(0)
    samples = [[y for y in row if y] for row in sample(model, images, 3)[0].tolist()]
    greedy = [[y for y in row if y] for row in beam_search(model, images, 1).tolist()]
    total = 0
    for n, index in enumerate(indices):
        own = samples[3 * n : 3 * n + 3]
        rewards = reward([[y for y in words if y != END] for words in own], [index] * 3)
        for words, r in zip(own, rewards, strict=True):
            b = reward([greedy[n]], [index])[0] if baseline == "greedy" else (rewards.sum() - r) / 2
            steps = paper.nttud_v1(paper.Weights(model, features[n][mask[n]]), [START, *words[:-1]])
            total -= (r - b) * sum(log_p[y] - log_p[END:].logsumexp(0) for log_p, y in zip(steps, words, strict=True))
    torch.manual_seed(0)
    loss, _ = self_critical_loss(model, images, indices, reward, SelfCritical(baseline=baseline, samples=3))
    assert_same_loss_and_gradients(model, loss, total / sum(map(len, samples)))


@torch.no_grad()
def test_samples_follow_the_models_distribution():
    model, features = small_model({}), small_batch()[0][:1]
    model.head.bias += torch.linspace(2, -1, len(model.head.bias))
    first = sample(model, Inputs(features), 4000)[0][:, 0]
    expected = next(paper.up_down(paper.Weights(model, features[0]), [START]))
    expected[[PAD, START]] = -torch.inf
    torch.testing.assert_close(first.bincount().double() / 4000, expected.softmax(0), rtol=0, atol=0.02)


def test_the_rate_halves_when_validation_stalls():
    ciders = [1.0, 1.1, 1.1, 1.0, 1.05, 1.2, 1.0, 1.0, 1.0]
    rates = [self_critical_rate(SelfCritical(learning_rate=8, patience=2), ciders[:n]) for n in range(10)]
    assert rates == [8, 8, 8, 8, 8, 4, 4, 4, 4, 2]
    assert self_critical_rate(SelfCritical(learning_rate=8), ciders) == 8


def test_a_stage_added_later_or_interrupted_ends_as_an_unbroken_run(tmp_path):
    assert [epoch.reward is None for epoch in train(TWO_STAGES, tmp_path / "unbroken").epochs] == [
        True,
        True,
        False,
        False,
    ]
    train(tiny(), tmp_path / "broken")
    for step in (7, 10):
        with pytest.raises(KeyboardInterrupt):
            train(TWO_STAGES, tmp_path / "broken", progress=interrupt_at(step))
    train(TWO_STAGES, tmp_path / "broken")
    checkpoints = [load_file(tmp_path / name / "checkpoint.safetensors") for name in ("unbroken", "broken")]
    torch.testing.assert_close(*checkpoints, rtol=0, atol=0)
    assert len(train(TWO_STAGES, tmp_path / "broken", overrides={"training.self_critical.epochs": 3}).epochs) == 5
    with pytest.raises(InputError, match="baseline was"):
        train(TWO_STAGES, tmp_path / "broken", overrides={"training.self_critical": {"epochs": 3, "baseline": "mean"}})


def test_the_second_stage_starts_from_the_best_epoch_and_keeps_it(tmp_path, monkeypatch):
    scores, biases = iter([0.3, 0.1, 0.4]), []
    with monkeypatch.context() as patch:
        patch.setattr(
            Trainer, "_validate", lambda self: biases.append(self.model.head.bias.clone()) or (next(scores), 0)
        )
        assert train(tiny(training={"self_critical": {"learning_rate": 1e-9}}), tmp_path).best.epoch == 3
    assert not torch.allclose(biases[1], biases[0])
    torch.testing.assert_close(biases[2], biases[0])
    assert torch.equal(load_file(tmp_path / "before-self-critical" / "weights.safetensors")["head.bias"], biases[0])
    assert evaluate(tmp_path / "before-self-critical", metrics="cider")["images"] == 200


@pytest.mark.parametrize("baseline", ["greedy", "mean"])
def test_it_learns_what_is_rewarded(baseline, tmp_path, monkeypatch):
    monkeypatch.setattr(
        Reward, "__call__", lambda _, captions, images, steps: np.array([1.0 * (9 in caption) for caption in captions])
    )
    stage = {"epochs": 4, "learning_rate": 0.1, "baseline": baseline}
    rewards = [epoch.reward for epoch in train(tiny(training={"epochs": 1, "self_critical": stage}), tmp_path).epochs]
    assert rewards[1] < 0.6 < 0.9 < rewards[4]


def test_a_trial_runs_both_stages(tmp_path):
    driver = Search(TWO_STAGES | {"search": {"trials": 1}}, tmp_path)
    run_through(driver)
    assert [(trial.state, len(trial.epochs)) for trial in driver.folder.trials()] == [("COMPLETE", 4)]

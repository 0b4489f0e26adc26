"""The pooled model, on made-up trainings whose true scores are known."""

from itertools import product

import numpy as np
import pytest
from optuna.distributions import CategoricalDistribution

from nas_altcalc.searching.pooled.acquisition import Acquisition, BatchAcquisition
from nas_altcalc.searching.pooled.encoding import EquivalentValues, ModelInput
from nas_altcalc.searching.pooled.estimates import effects, estimates, gain
from nas_altcalc.searching.pooled.model import PooledModel, Source
from nas_altcalc.searching.pooled.observations import ObservedTraining

CHOICES = {name: CategoricalDistribution([0, 1]) for name in "abcde"}
ALL = [ModelInput(n, dict(zip(CHOICES, values, strict=True))) for n, values in enumerate(product([0, 1], repeat=5))]


def truth(candidate):
    return 10 + 2 * candidate.params["a"] - candidate.params["b"]


def trained(candidates, noise=0.3, score=truth, loss=None, done=3, seed=0):
    rng = np.random.default_rng(seed)
    return [
        ObservedTraining(
            candidate,
            (score(candidate) + np.arange(-2, 1) + rng.normal(0, noise, 3))[:done].tolist(),
            epochs=3,
            losses=(loss(candidate) + rng.normal(0, 0.05, done)).tolist() if loss else (),
        )
        for candidate in candidates
    ]


def error(trainings, **options):
    """Of the estimates for all candidates, their common level aside."""
    means = PooledModel(CHOICES, **options).fit(trainings)
    return np.std(means.means(ALL) * means.observations.scale - [truth(candidate) for candidate in ALL])


def best(fit, candidates):
    return candidates[fit.means(candidates).argmax()]


@pytest.mark.parametrize("sign", [1, -1])
def test_estimates_and_effects_are_in_the_scores_units(sign):
    fit = PooledModel(CHOICES, sign).fit(trained(ALL))
    found = estimates(fit, ALL)
    assert [one.estimate for one in found] == pytest.approx([truth(one) for one in ALL], abs=0.5)
    assert sum(row.low < truth(own) < row.high for row, own in zip(found, ALL, strict=True)) >= 27
    top = max(map(truth, ALL), key=lambda value: sign * value)
    assert sum(row.chance_best for row, own in zip(found, ALL, strict=True) if truth(own) == top) > 0.99
    assert found == estimates(PooledModel(CHOICES, sign).fit(trained(ALL)), ALL)
    for name, (_, on) in effects(fit).items():
        assert on.effect == pytest.approx({"a": 1, "b": -0.5}.get(name, 0), abs=0.15)
        assert (on.low < 0 < on.high) == (name not in "ab")


@pytest.mark.parametrize("noise", [0.1, 1.0])
def test_the_seed_noise_is_fitted(noise):
    fit = PooledModel(CHOICES).fit(trained(ALL, noise))
    assert np.sqrt(fit.posterior.noise) * fit.observations.scale == pytest.approx(noise, rel=0.4)


def test_pruned_trainings_teach_it():
    finished = trained([ALL[0], ALL[21], ALL[26]])
    assert error(finished + trained(ALL[1::2], done=1, seed=1)) < 0.7 * error(finished)


def test_loss_counts_only_as_far_as_it_predicts_the_score():
    def mean_error(loss):
        return np.mean([error(trained(ALL[::2], 1.0, loss=loss, seed=seed)) for seed in range(6)])

    without = mean_error(None)
    assert mean_error(lambda candidate: -truth(candidate)) < 0.8 * without
    assert mean_error(lambda candidate: candidate.params["c"] + candidate.params["d"]) < 1.25 * without


def test_a_source_informs_and_its_scores_do_not_count():
    few = trained([ALL[0], ALL[21], ALL[26]])
    source = Source(trained(ALL, 30, score=lambda candidate: 5000 - 100 * truth(candidate)), sign=-1)
    assert error(few, sources=[source]) < 0.6 * error(few)
    assert all(8 < row.estimate < 13 for row in estimates(PooledModel(CHOICES, sources=[source]).fit(few), ALL))
    assert best(PooledModel(CHOICES, sources=[source]).fit([]), ALL).params.items() >= {("a", 1), ("b", 0)}


def test_a_wrong_source_is_overruled():
    wrong = Source(trained(ALL, score=lambda candidate: -truth(candidate)))
    assert error(trained(ALL[::2]), sources=[wrong, Source([])]) < 0.3


def test_a_choice_gets_no_credit_where_it_changes_nothing():
    """Where `a` is 1, `c` has no say. Its first spelling would else share the credit for `a`."""
    spelt = [candidate for candidate in ALL if not (candidate.params["a"] and candidate.params["c"])]
    alike = [ModelInput(key, p | {"c": EquivalentValues([0, 1])} if p["a"] else p) for key, p, *_ in spelt]
    assert abs(effects(PooledModel(CHOICES).fit(trained(alike)))["c"][0].effect) < 0.1


def test_one_collapsed_training_does_not_blur_the_rest():
    collapsed = trained(ALL[-1:], score=lambda _: -100)
    *others, last = estimates(PooledModel(CHOICES).fit(trained(ALL[:-1]) + collapsed), ALL)
    assert last.estimate < -50 and last.chance_best == 0
    assert np.median([abs(row.estimate - truth(own)) for row, own in zip(others, ALL, strict=False)]) < 0.7


def test_the_likely_gain_falls_as_the_space_is_used_up():
    def likely(candidates):
        fit = PooledModel(CHOICES).fit(trained(candidates, noise=0.1))
        pick = best(fit, candidates)
        found = gain(fit, fit.model.encoding.points([pick, *(one for one in ALL if one != pick)]), trainings=10)
        assert 0 <= found.likely <= found.at_most
        return found.likely

    assert likely([ALL[0], ALL[9], ALL[26], ALL[12]]) > 5 * likely(ALL)


def test_it_says_no_more_than_it_knows():
    model = PooledModel(CHOICES)
    assert estimates(model.fit(trained(ALL[:2], done=1)), ALL[:2])[0][:3] == (None, None, None)
    only = model.fit([ObservedTraining(ALL[0], [0.4])])
    assert estimates(only, ALL[:1]) == [(pytest.approx(0.4), None, None, 1)]
    assert effects(only) == {}


def test_the_quick_means_and_a_batchs_worths_are_those_of_the_posterior():
    odd = trained(ALL[:1] * 2, score=lambda _: 0) + trained(ALL[1:20]) + trained(ALL[20:24], done=1)
    model = PooledModel(CHOICES, sources=[Source(trained(ALL[::3], seed=1))])
    fit, points = model.fit(odd), model.encoding.points(ALL)
    assert fit.means(ALL) == pytest.approx(fit.posterior.predict(points)[0], abs=1e-6)
    batch = BatchAcquisition(acquisition := Acquisition(fit, ALL[:20]), points)
    before = batch.expected_improvement()
    assert before == pytest.approx(acquisition.expected_improvement(points), abs=1e-6)
    batch.add_pending(best := before.argmax())
    assert batch.expected_improvement()[best] < before[best] / 2 and (batch.expected_improvement() <= before).all()


@pytest.fixture
def little_room(monkeypatch):
    monkeypatch.setattr("nas_altcalc.searching.pooled.model._MAX_VALUES", 160)


def test_the_luckiest_of_too_many_trainings_do_not_lift_the_estimates(little_room):
    fit = PooledModel(CHOICES).fit(trained(ALL * 40, noise=1.0))
    found, top = estimates(fit, ALL), [place for place, one in enumerate(ALL) if truth(one) == 12]
    assert np.mean([found[place].estimate for place in top]) == pytest.approx(12, abs=0.15)
    assert sum(found[place].low < 12 < found[place].high for place in top) >= len(top) - 1


def test_trainings_that_find_no_room_still_count_for_their_own_candidate(little_room):
    others = trained(ALL[1:] * 20)
    trainings = others[:1] + trained(ALL[:1] * 3, score=lambda _: 15) + others[1:]
    fit, points = (model := PooledModel(CHOICES)).fit(trainings), model.encoding.points(ALL)
    assert not {1, 2, 3} & set(fit.rows.training)
    special = estimates(fit, ALL)[0]
    assert special.low < 15 < special.high < special.low + 1 and special.chance_best > 0.99
    means, covariance = fit.posterior.predict(points, joint=True)
    assert fit.means(ALL) == pytest.approx(means) and fit.posterior.predict(points)[1] == pytest.approx(
        covariance.diagonal()
    )

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nas_altcalc.verdict.statistics import FALSE_ALARMS, Difference, holm_levels, look_level


def scores(rng, seeds, images=60, by_seed=0.0, by_image=0.0, luck=0.3):
    return rng.normal(0, by_seed, (seeds, 1)) + rng.normal(0, by_image, images) + rng.normal(0, luck, (seeds, images))


def test_with_seed_noise_alone_it_is_welchs_test():
    rng = np.random.default_rng(0)
    first, second = scores(rng, 4, by_seed=1, luck=0), scores(rng, 7, by_seed=3, luck=0)
    welch = stats.ttest_ind(first.mean(1), second.mean(1), equal_var=False)
    difference = Difference.between(first, second)
    assert difference.p_value == pytest.approx(welch.pvalue)
    assert difference.mean + difference.margin(0.04) == pytest.approx(welch.confidence_interval(0.96).high)


def test_with_image_noise_alone_it_is_the_paired_test():
    rng = np.random.default_rng(0)
    first, second = scores(rng, 3, by_image=1, luck=0), scores(rng, 5, by_image=1, luck=0)
    assert Difference.between(first, second).p_value == pytest.approx(stats.ttest_rel(first[0], second[0]).pvalue)


@pytest.mark.parametrize(("by_seed", "by_image"), [(0, 0), (0.1, 0), (0, 0.3), (0.1, 0.3)])
def test_equal_models_are_seldom_called_different(by_seed, by_image):
    rng, repeats = np.random.default_rng(1), 1500
    pairs = ([scores(rng, 5, by_seed=by_seed, by_image=by_image) for _ in "AB"] for _ in range(repeats))
    alarms = sum(Difference.between(*pair).p_value < look_level(1) for pair in pairs)
    assert stats.binomtest(alarms, repeats, FALSE_ALARMS, alternative="greater").pvalue > 0.05


def test_the_seeds_that_it_asks_for_find_the_difference_four_times_in_five():
    rng, level = np.random.default_rng(2), look_level(2)
    seeds = Difference(0.1, (0.01, 0.01), (5, 5), example_variance=0, examples=60).seeds_to_settle(level)
    pairs = ([scores(rng, seeds, by_seed=0.1, luck=0) + shift for shift in (0.1, 0)] for _ in range(1000))
    assert np.mean([Difference.between(*pair).p_value < level for pair in pairs]) == pytest.approx(0.8, abs=0.05)


def test_no_seeds_make_up_for_too_few_images():
    difference = Difference(0.01, (1e-4, 1e-4), (5, 5), example_variance=1e-4, examples=200)
    assert difference.seeds_to_settle(0.005) is None
    assert difference.detectable(0.005, 1000) == pytest.approx(0.01 * (2.839 + 0.843), rel=5e-3)


def test_models_that_never_differ_still_leave_room_for_a_lead():
    difference = Difference.between(np.zeros((3, 80)), np.zeros((3, 80)))
    assert (difference.p_value, difference.seeds_to_settle(0.04)) == (1, None)
    assert difference.margin(0.04) == pytest.approx(stats.binomtest(0, 80).proportion_ci(0.96).high)


@pytest.mark.parametrize("examples", [2, 5, 6, 30])
def test_one_difference_on_every_example_is_as_sure_as_the_sign_test(examples):
    base = np.tile(np.linspace(0, 0.6, examples), (3, 1))
    difference = Difference.between(base + 0.3, base)
    assert difference.p_value == pytest.approx(stats.binomtest(0, examples).pvalue)
    assert (difference.margin(0.04) < 0.3) == (examples > 5)


def test_all_looks_together_spend_no_more_than_the_false_alarms():
    assert 0.999 * FALSE_ALARMS < sum(map(look_level, range(1, 1000))) < FALSE_ALARMS


@given(st.lists(st.floats(0, 0.08), max_size=6))
def test_the_levels_reject_what_holm_rejects(p_values):
    ordered = sorted(p_values)
    passed = next((rank for rank, p in enumerate(ordered) if p >= 0.04 / (len(ordered) - rank)), len(ordered))
    rejected = [p for p, level in zip(p_values, holm_levels(p_values, 0.04), strict=True) if p < level]
    assert sorted(rejected) == ordered[:passed]

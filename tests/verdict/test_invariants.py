"""What holds for every verdict, on made-up scores. Each case follows from its seed."""

import re
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nas_altcalc.display import decimals_for, number_text
from nas_altcalc.training.records import Metric
from nas_altcalc.verdict.judge import Scored, across, judge, judge_systems
from nas_altcalc.verdict.result import ModelResult, Plan
from nas_altcalc.verdict.statistics import probability_of_improvement

CASES = range(60)
STANDING = {"worse": -1, "no_clear_difference": 0, "better": 1}


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr("nas_altcalc.verdict.judge._RESAMPLES", 20)


def made_up(rng, systems=3, least_seeds=1):
    """[seeds, examples] for each system: smooth, right or wrong, or with one difference throughout."""
    examples, kind = rng.choice([2, 4, 9, 40]), rng.choice(["smooth", "smooth", "binary", "steady"])
    ease, arrays = rng.uniform(0, 1, examples), []
    for _ in range(systems):
        seeds, lead = rng.integers(least_seeds, 8), rng.uniform(0, 0.6)
        noise = rng.normal(0, 0.05, (seeds, 1)) + rng.normal(0, 0.1, (seeds, examples))
        scores = 1 + ease + lead + (np.zeros_like(noise) if kind == "steady" else noise)
        arrays.append((scores > 1.8).astype(float) if kind == "binary" else scores)
    return arrays


def of_systems(arrays, names="abc", higher=True):
    systems = {name: (range(len(scores)), scores) for name, scores in zip(names, arrays, strict=False)}
    return judge_systems(systems, Metric("x", higher, "words"))


def of_trainings(arrays, failures=(0, 0, 0), roles=("winner", "reference", "baseline")):
    """Each model has so many further trainings, which failed."""
    models = []
    for name, role, scores, failed in zip("abc", roles, arrays, failures, strict=False):
        scores = np.vstack([scores, np.zeros((failed, scores.shape[1]))])
        fields = {"score": scores.mean(), "scores": scores.mean(1), "seeds": range(len(scores)), "failed": failed}
        result = ModelResult(name=name, role=role, candidate=name, **fields)
        models.append(Scored(result, scores, failures=range(len(scores) - failed, len(scores))))
    return judge(Plan(against="b", seeds=5), [models], 1, Metric("x", True, "words"))


def findings(verdict):
    rows = verdict.improvements or verdict.comparisons
    levels = {row.name: round(row.confidence, 9) for row in verdict.comparisons}
    outcomes = {row.name: (row.verdict, pytest.approx(row.p_value, rel=1e-4, abs=1e-12)) for row in rows}
    return verdict.verdict, verdict.recommended.name, outcomes, levels


def test_the_order_of_rivals_seeds_and_examples_changes_nothing():
    outcomes = set()
    for case in CASES:
        rng = np.random.default_rng(case)
        first, second, third = arrays = made_up(rng)
        columns = rng.permutation(first.shape[1])
        shuffled = [rng.permutation(scores)[:, columns] for scores in arrays]
        verdict = of_systems(arrays)
        assert (
            findings(verdict) == findings(of_systems([first, third, second], "acb")) == findings(of_systems(shuffled))
        )
        outcomes.add(verdict.verdict)
    assert outcomes == set(STANDING)


def test_a_name_a_scale_an_offset_or_the_direction_changes_nothing():
    for case in CASES:
        rng = np.random.default_rng(case)
        arrays, scale, offset = made_up(rng), 10.0 ** rng.integers(-8, 8), rng.normal(0, 100)
        verdict = of_systems(arrays)
        assert findings(verdict) == findings(of_systems([scale * (scores + offset) for scores in arrays]))
        assert findings(verdict) == findings(of_systems([-scores for scores in arrays], higher=False))
        if verdict.comparisons[0].score != verdict.comparisons[1].score:
            assert of_systems(arrays, "cab").sentences == verdict.renamed({"a": "c", "b": "a", "c": "b"}).sentences


def test_the_order_of_data_sets_changes_nothing_and_none_counts_twice():
    for case in CASES[:20]:
        rng = np.random.default_rng(case)
        verdicts = [of_systems(made_up(rng)) for _ in range(3)]
        assert all(findings(across(order)) == findings(across(verdicts)) for order in permutations(verdicts))
        copied = across([*verdicts, verdicts[0], verdicts[0]], groups=[[0, 3, 4], [1], [2]])
        assert [row.p_value for row in copied.improvements] == pytest.approx(
            [row.p_value for row in across(verdicts).improvements]
        )


def test_a_difference_is_clear_exactly_when_its_interval_leaves_out_0():
    for case in CASES:
        rng = np.random.default_rng(case)
        verdicts = [of_systems(made_up(rng)), of_systems(made_up(rng))]
        failing = of_trainings(made_up(rng, least_seeds=3), rng.integers(0, 3, 3))
        for row in (row for one in (*verdicts, failing, *across(verdicts).data_sets) for row in one.comparisons):
            low, high = row.interval
            assert low <= row.difference <= high or row.statistics.survivors
            assert STANDING[row.verdict] == int(low > 0) - int(high < 0)
            assert (row.verdict != "no_clear_difference") == (row.p_value < 1 - row.confidence)


def test_equal_scores_never_differ():
    for case in CASES:
        rng = np.random.default_rng(case)
        run = rng.choice([0.1, 0.2, 0.4, 0.7], 50) * 10.0 ** rng.integers(-6, 6)
        verdict = of_trainings([np.tile(run, (seeds, 1)) for seeds in rng.integers(3, 12, 3)])
        assert {(row.verdict, row.difference) for row in verdict.comparisons} == {("no_clear_difference", 0)}


def test_a_copied_seed_is_no_evidence():
    for case in CASES:
        rng = np.random.default_rng(case)
        arrays = [rng.normal(rng.uniform(0, 0.5), 0.3, (rng.integers(1, 5), 20)) for _ in "abc"]
        copied = [np.vstack([scores, scores[rng.integers(len(scores), size=4)]]) for scores in arrays]
        assert findings(of_systems(copied)) == findings(of_systems(arrays))


def test_a_failure_never_helps_the_model_that_failed():
    for case in CASES:
        rng = np.random.default_rng(case)
        arrays, count = made_up(rng, least_seeds=3), rng.integers(1, 4)
        sound = of_trainings(arrays)
        winner_failed, reference_failed, control_failed = (
            of_trainings(arrays, count * row) for row in np.eye(3, dtype=int)
        )
        assert STANDING[winner_failed.verdict] <= min(STANDING[sound.verdict], 0)
        assert STANDING[reference_failed.comparisons[0].verdict] >= max(STANDING[sound.comparisons[0].verdict], 0)
        assert control_failed.recommended.name != "c"
        if sound.comparisons[1].verdict == "worse":  # it keeps its veto
            assert control_failed.verdict != "better"


def test_a_rival_that_is_ahead_where_it_did_not_fail_is_not_beaten():
    rng = np.random.default_rng(0)
    verdict = of_trainings([rng.normal(0.5, 0.01, (30, 9)), rng.normal(0.6, 0.01, (10, 9))], (0, 20))
    assert (verdict.comparisons[0].verdict, verdict.verdict) == ("better", "no_clear_difference")
    assert "Where it did not fail, b is clearly ahead of a." in verdict.lines


def test_the_printed_lead_has_the_right_leader_and_a_digit():
    for case in CASES:
        rng = np.random.default_rng(case)
        scale, higher = 10.0 ** rng.integers(-12, 6), bool(case % 2)
        verdict = of_systems([scale * (9 + scores / 1000) for scores in made_up(rng, 2)], higher=higher)
        if difference := verdict.comparisons[0].difference:
            leader, lead = re.match(r"(.) leads by ([\d.,e-]*\d)", verdict.lines[2]).groups()
            assert (leader == "a") == ((difference > 0) == higher)
            assert float(lead.replace(",", "")) == pytest.approx(abs(difference), rel=0.5)
            assert len(set(re.findall(r"\d[\d.,e-]*\d", verdict.lines[1]))) == 2


@given(st.lists(st.floats(-1e6, 1e6).filter(lambda value: value == 0 or abs(value) > 1e-30), max_size=4))
def test_a_printed_number_has_its_sign(values):
    printed = [float(number_text(value, decimals_for(values), signed=True).replace(",", "")) for value in values]
    assert np.array_equal(np.sign(printed), np.sign(values))


def test_false_alarms_are_counted_across_data_sets():
    rng, repeats, alone, together = np.random.default_rng(0), 300, 0, 0

    def equal_model():
        return rng.normal(0, 1, (5, 1)) + rng.normal(0, 1, 20) + rng.normal(0, 1, (5, 20))

    for _ in range(repeats):
        overall = across(verdicts := [of_systems([equal_model(), equal_model()]) for _ in range(5)])
        alone += any(verdict.verdict != "no_clear_difference" for verdict in verdicts)
        together += any(verdict.verdict != "no_clear_difference" for verdict in (overall, *overall.data_sets))
    assert together <= 0.05 * repeats < alone


def test_the_verdict_over_all_hides_no_loss():
    rng = np.random.default_rng(0)
    verdicts = [of_systems([rng.normal(lead, 1, (5, 20)), rng.normal(0, 1, (5, 20))]) for lead in (9, 9, 9, -3)]
    assert (across(verdicts[:3]).verdict, across(verdicts).verdict) == ("better", "no_clear_difference")


def test_the_probability_of_improvement_is_mann_and_whitneys_with_a_bootstrap_of_it():
    rng = np.random.default_rng(0)
    first, second = rng.integers(0, 5, 9), rng.integers(0, 5, 7)
    chance, resampled = probability_of_improvement(first, second, rng, 4000)
    direct = stats.mannwhitneyu(rng.choice(first, (4000, 9)), rng.choice(second, (4000, 7)), axis=1)[0] / 63
    assert chance == pytest.approx(stats.mannwhitneyu(first, second)[0] / 63)
    assert np.quantile(resampled, [0.1, 0.5, 0.9]) == pytest.approx(np.quantile(direct, [0.1, 0.5, 0.9]), abs=0.02)

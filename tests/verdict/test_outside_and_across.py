"""Scores from elsewhere, and several data sets."""

import json

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

from nas_altcalc import InputError, compare, confirm, paper, prepare_pairs
from nas_altcalc.cli import app
from nas_altcalc.training.task import Metric
from nas_altcalc.verdict.judge import Scored, across, judge
from nas_altcalc.verdict.looks import Plan
from nas_altcalc.verdict.result import ModelResult
from nas_altcalc.verdict.statistics import probability_of_improvement
from tests.pretend_runs import searched
from tests.support import tiny
from tests.tasks.sequences.toy import spelled, table

pytestmark = pytest.mark.usefixtures("ray", "quality")


def lines_of(level, seed=0):
    scores = np.random.default_rng(seed).normal(level, 0.1, (4, 30))
    return ["seed,example,accuracy", *(f"{s},word {e},{score:.4f}" for (s, e), score in np.ndenumerate(scores))]


@pytest.fixture
def saved(tmp_path):
    def save(name, lines):
        (path := tmp_path / f"{name}.csv").write_text("\n".join(lines))
        return str(path)

    return save


def test_two_tables_get_a_verdict_in_either_direction_with_its_files(saved, tmp_path):
    tables = [saved("ours", lines_of(0.7)), saved("theirs", lines_of(0.5, 1))]
    printed = CliRunner().invoke(app, ["compare", *tables, "--higher-is-better", "--json", "-o", str(tmp_path / "out")])
    verdict = json.loads(printed.stdout)
    assert (verdict["verdict"], verdict["winner"]["accuracy"]) == ("better", pytest.approx(0.7, abs=0.02))
    assert verdict["sentences"][0] == "Use ours. It beat theirs."
    assert verdict["survives_size_match"] is None
    assert {"verdict.tex", "verdict.pdf"} <= {path.name for path in (tmp_path / "out").iterdir()}
    assert compare(tables, higher_is_better=False).verdict == "worse"
    with pytest.raises(InputError, match="--higher-is-better or --lower-is-better"):
        compare(tables)


def test_the_order_of_rows_and_a_spreadsheets_form_change_nothing(saved):
    header, *rows = lines_of(0.5, 1)
    german = ["Results", "", *(line.replace(",", ";").replace(".", ",") for line in [header.title(), *rows[::-1]])]
    first = saved("ours", lines_of(0.7))
    plain, other = (
        compare([first, saved("theirs", lines)], higher_is_better=True) for lines in ([header, *rows], german)
    )
    assert plain == other


def test_examples_line_up_however_their_accents_are_stored(saved):
    def judged(accented):
        ours = [line.replace("word", "\u00e9") for line in lines_of(0.7)]
        theirs = [line.replace("word", accented) for line in lines_of(0.5, 1)]
        return compare([saved("ours", ours), saved("theirs", theirs)], higher_is_better=True)

    assert judged("e\u0301") == judged("\u00e9")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: lines[:-1], r"seed 3 lacks and others have: 1 \(word 29\)"),
        (lambda lines: [line for line in lines if "word 7," not in line], r"theirs.csv lacks: 1 \(word 7\)"),
        (lambda lines: [*lines[:-1], "3,Word 29,0.5"], r"only one seed has: 1 \('Word 29' in line 121\)"),
        (lambda lines: [*lines[:-1], "3,word 29,"], "line 121: this is not a seed, an example and a score"),
        (lambda lines: [*lines, lines[5]], "line 122: seed 0 has a second score for the example word 4"),
        (lambda lines: [*lines, "4,word 1,nan"], "line 122: `nan` is not a score"),
        (lambda lines: [*lines, '4,word 1,"1,234"'], "`1,234` is not a score"),
        (lambda lines: lines[:61], "needs 3 seeds"),
        (lambda lines: [line + ",x" for line in lines], "and one more with the score"),
        (lambda lines: ["seed,example,loss", *lines[1:]], "Give them one name"),
    ],
)
def test_tables_that_do_not_line_up_are_refused(saved, change, message):
    with pytest.raises(InputError, match=message):
        compare([saved("ours", lines_of(0.7)), saved("theirs", change(lines_of(0.5)))], higher_is_better=True)


def test_our_own_scores_give_our_own_verdict(tmp_path):
    verdict = confirm(searched(tmp_path), seeds=3, finalists=1)
    paper(tmp_path, formats="csv")
    tables = [tmp_path / f"paper/scores-verdict-{name}.csv" for name in ("trial-3", "up_down")]
    assert compare(tables, higher_is_better=True).comparisons[0].interval == pytest.approx(
        verdict.comparisons[0].interval
    )


def made_up(rng, lead, scale=1.0, higher_is_better=True):
    def scored(name, role, shift):
        scores = scale * (shift + rng.normal(0, 1, (5, 1)) + rng.normal(0, 1, 20) + rng.normal(0, 1, (5, 20)))
        fields = {"score": scores.mean(), "scores": scores.mean(1), "validation": [], "captions": [], "failed": 0}
        return Scored(ModelResult(name=name, role=role, candidate=name, seeds=range(5), **fields), scores)

    models = [scored("ours", "winner", lead if higher_is_better else -lead), scored("theirs", "reference", 0)]
    return judge(
        Plan(command="compare", against="theirs", seeds=5), [models], 1, Metric("x", higher_is_better, "words")
    )


def test_false_alarms_are_counted_across_data_sets(monkeypatch):
    monkeypatch.setattr("nas_altcalc.verdict.judge._RESAMPLES", 2)
    monkeypatch.setattr("nas_altcalc.verdict.statistics.MAX_SEEDS", 5)
    rng, repeats, alone, together = np.random.default_rng(0), 500, 0, 0
    for _ in range(repeats):
        overall = across(verdicts := [made_up(rng, 0) for _ in range(5)])
        alone += any(verdict.verdict != "no_clear_difference" for verdict in verdicts)
        together += any(verdict.verdict != "no_clear_difference" for verdict in (overall, *overall.data_sets))
    assert together <= 0.05 * repeats < alone


def test_the_verdict_over_all_heeds_no_scale_and_no_direction_and_hides_no_loss():
    def overall(*settings):
        return across([made_up(np.random.default_rng(seed), *own) for seed, own in enumerate(settings)])

    plain, mixed = overall((2,), (2,), (2,)), overall((2, 1000), (2, 0.001), (2,))
    assert plain.verdict == mixed.verdict == overall((2,), (2, 1, False), (2,)).verdict == "better"
    assert plain.improvements[0].p_value == pytest.approx(mixed.improvements[0].p_value)
    assert overall((30,), (30,), (30,), (-9,)).verdict == "no_clear_difference"


def test_the_probability_of_improvement_is_mann_and_whitneys():
    first, second = np.random.default_rng(0).integers(0, 5, (2, 9))
    assert probability_of_improvement(first, second[:7], np.random.default_rng(0), 1)[0] == pytest.approx(
        stats.mannwhitneyu(first, second[:7])[0] / 63
    )


@pytest.fixture
def words(tmp_path):
    (tmp_path / "words.tsv").write_text(table(spelled(300)))
    prepare_pairs(tmp_path / "words.tsv", tmp_path / "words.h5")
    return str(tmp_path / "words.h5")


def test_configs_are_compared_on_two_tasks(tmp_path, ray, quality, words):
    quality(lambda config: 0.1 + 0.8 * (config.architecture.cell == "gru"))
    configs, out = [tiny(name="gru", architecture={"cell": "gru"}), tiny(name="lstm")], tmp_path / "both"
    cost = compare(configs, out, data=["demo", words], dry_run=True)
    verdict = compare(configs, out, data=["demo", words], progress=(said := []).append)
    assert said[:2] == [f"On all 2 data sets. {cost.sentence}", "On demo:"] and "On words:" in said
    assert cost.trainings == len(ray.jobs) >= 20
    first, second = verdict.as_json()["data_sets"]
    assert (verdict.verdict, first["verdict"], second["verdict"]) == ("better",) * 3
    assert first["comparisons"][0]["difference"] > 0 > second["comparisons"][0]["difference"]
    assert "word_error_rate" in second["winner"] and second["comparisons"][0]["confidence"] == 0.99
    assert verdict.improvements[0].probability == 1 and (out / "paper/data-sets.svg").exists()
    assert "summed the signed evidence of the 2 data sets" in (out / "paper/methods.md").read_text()
    assert compare(configs, out, data=["demo", words]) == verdict
    with pytest.raises(InputError, match="would count twice"):
        compare(configs, out, data=[words, words])


def test_a_winner_is_matched_and_tuned_anew_on_other_data(tmp_path, words):
    run = searched(tmp_path / "run", search={"tune": ["training.dropout"], "sampler": "random", "trials": 6})
    verdict = confirm(run, seeds=3, finalists=1, tuning=2, against="nttud_v2", also_on=words)
    here, there = verdict.data_sets
    assert (there.data, there.winner.name, there.comparisons[0].name) == ("words", here.winner.name, "nttud_v2")
    assert there.comparisons[0].parameters == pytest.approx(there.winner.parameters, rel=0.15)
    assert there.winner.tuning == there.comparisons[0].tuning == 2
    assert verdict.lines[0].endswith("over the 2 data sets.")

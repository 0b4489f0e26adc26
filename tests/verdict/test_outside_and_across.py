"""Scores from elsewhere, and several data sets."""

import json
from functools import partial
from random import Random

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

from nas_altcalc import InputError, compare, confirm, export, paper, prepare_pairs
from nas_altcalc.cli import app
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


def judged(*systems, **options):
    return compare(systems, higher_is_better=True, **options)


def test_single_runs_get_the_paired_test_and_copies_of_one_run_are_one():
    first, second = np.random.default_rng(0).normal([[0.55], [0.5]], 0.1, (2, 80))
    alone, copied = judged(first, second), judged(np.tile(first, (3, 1)), np.tile(second, (4, 1)))
    paired = stats.ttest_rel(first, second).confidence_interval(0.96)
    assert alone.comparisons[0].interval == copied.comparisons[0].interval == pytest.approx(paired)
    assert alone.covers == copied.covers == ("examples",)
    assert all("but not that of the seeds" in " ".join(verdict.lines) for verdict in (alone, copied))
    assert "The 4 seeds of system 2 have identical scores, and count as one run." in copied.lines


def test_one_score_for_each_seed_gets_welchs_test():
    first, second = [0.82, 0.82, 0.8, 0.85], [0.79, 0.78, 0.8]
    frames = {"ours": first, "theirs": second}
    frames = {name: pd.DataFrame({"try": range(len(own)), "f1": own, "loss": 1.5}) for name, own in frames.items()}
    verdict = compare(frames, higher_is_better=True, seed_column="try", score_column="f1")
    welch = stats.ttest_ind(first, second, equal_var=False)
    assert verdict.comparisons[0].interval == pytest.approx(welch.confidence_interval(0.96))
    assert (verdict.covers, verdict.winner.name, verdict.metric.name) == (("seeds",), "ours", "f1")
    assert "but not that of the examples" in " ".join(verdict.lines)
    with pytest.raises(InputError, match="needs 3 seeds"):
        judged(np.array([[0.8], [0.9]]), np.array([[0.5], [0.6], [0.7]]))


def test_it_says_when_a_few_examples_hold_most_of_the_variance():
    first, second = np.random.default_rng(0).normal(0.5, 0.1, (2, 500))
    assert "Most of the variance" not in " ".join(judged(first, second).lines)
    first[:2] = 40, 30
    assert "comes from 1 of the 500 examples" in " ".join(judged(first, second).lines)


def test_the_files_of_other_arrays_are_not_replaced(tmp_path):
    first, second, third = np.random.default_rng(0).random((3, 20))
    judged(first, second, out=tmp_path)
    with pytest.raises(InputError, match="made from another"):
        judged(first, third, out=tmp_path)


def test_the_command_takes_any_number_of_systems_and_names_its_files(saved, tmp_path):
    tables = [
        saved(name, lines_of(level, seed)) for seed, (name, level) in enumerate([("a", 0.7), ("b", 0.5), ("c", 0.9)])
    ]
    printed = CliRunner().invoke(app, ["compare", *tables, "--higher-is-better", "-o", str(tmp_path / "out")]).stdout
    assert printed.startswith("Use c. It beat a.\n")
    files = [path for path in (tmp_path / "out").iterdir() if not path.name.startswith(".")]
    assert tmp_path / "out/report.html" in files and all(str(path) in printed for path in files)


def test_our_own_scores_give_our_own_verdict(tmp_path):
    verdict = confirm(searched(tmp_path), seeds=3, finalists=1)
    paper(tmp_path, formats="csv")
    tables = [tmp_path / f"paper/scores-verdict-{name}.csv" for name in ("trial-3", "up_down")]
    assert compare(tables, higher_is_better=True).comparisons[0].interval == pytest.approx(
        verdict.comparisons[0].interval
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
    assert export(run).lines == verdict.lines


def test_the_same_examples_count_once_and_another_choice_of_data_sets_is_another_look(tmp_path, words):
    rows = table(spelled(300)).splitlines()
    Random(0).shuffle(rows)
    (tmp_path / "shuffled.tsv").write_text("\n".join(rows).upper())
    prepare_pairs(tmp_path / "shuffled.tsv", shuffled := tmp_path / "shuffled.h5")
    configs = [tiny(name="gru", architecture={"cell": "gru"}), tiny(name="lstm")]
    ask = partial(compare, configs, tmp_path / "all", seeds=3)
    verdict = ask(data=[words, "demo", shuffled])
    assert (verdict.groups, verdict.look) == ([["words", "shuffled"]], 1)
    assert "words and shuffled share examples, and so count as one data set." in verdict.lines
    assert [ask(data=data).look for data in (["demo", words], [shuffled, "demo", words], [words, "demo"])] == [2, 1, 2]

"""A score goes by its metric's name, and keeps its direction wherever it is written."""

import pytest

from nas_altcalc import Metric, load_space, replay, results, train
from nas_altcalc.runs import open_run
from nas_altcalc.views.rows import to_csv
from tests.pretend import Search, run_through
from tests.support import tiny

ERRORS = {0.01: 0.2, 0.003: 0.7, 0.001: 0.8, 0.0003: 0.9}  # by learning rate
SPACE = tiny(training={"learning_rate": list(ERRORS)}, search={"baselines": [], "sampler": "grid", "pruner": "none"})


def error_rate(job, epoch, seed):
    return 0.95 if epoch == 1 else ERRORS[job.config.training.learning_rate]


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    run_through(Search(SPACE, folder, **{"data": str(data), "search.seeds": 2}), error_rate)
    return folder


def test_nothing_calls_an_error_rate_cider(run, data, tmp_path):
    for row in (results(run)[0], results(run, epochs=True)[1]):
        assert (row["word_error_rate"], row["metric"], row["better"]) == (0.2, "word_error_rate", "lower")
        assert "cider" not in row
    assert "word_error_rate" in train(tiny(data=str(data)), tmp_path).to_dataframe()
    assert not [file for file in [*run.glob("*.*"), *tmp_path.glob("*.*")] if b"cider" in file.read_bytes()]


@pytest.mark.parametrize("form", ["as written", "without its direction", "of an earlier release"])
def test_a_table_of_error_rates_keeps_its_direction(form, run, tmp_path):
    rows = results(run, epochs=True)
    for row in rows if form != "as written" else ():
        del row["metric"], row["better"]
        if form == "of an earlier release":
            row.update(cider=row.pop("word_error_rate"), val_loss=2 / row["epoch"])
    (table := tmp_path / "table.csv").write_text(to_csv(rows))
    assert replay(table, space=SPACE, trials=1, repeats=1).blind_regret == pytest.approx(0.45)
    Search(SPACE, tmp_path / "captions", **{"search.start_from": table})
    assert [source.sign for source in open_run(tmp_path / "captions").earlier_results.values()] == [-1]


@pytest.mark.parametrize("name", ["score", "CIDEr", "word error rate"])
def test_a_key_takes_the_score_by_its_name(name):
    search = load_space(SPACE, {"search.objectives": ["parameters", name], "search.prune_on": name}).search
    assert (search.objectives, search.prune_on) == (("score", "parameters"), "score")


def test_a_metric_takes_no_other_columns_name(run):
    for column in {*results(run)[0], *results(run, epochs=True)[0], "reward"} - {"word_error_rate"}:
        assert Metric(column, True, "games").key == f"{column}_score"

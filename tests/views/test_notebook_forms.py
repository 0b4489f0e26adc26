"""What the public functions return, as a notebook shows it and as DataFrames."""

import copy
import json
import pickle
import shutil
from base64 import b64decode
from pathlib import Path

import pytest
import torch
import yaml
from bs4 import BeautifulSoup
from IPython.core.formatters import HTMLFormatter

import nas_altcalc
from nas_altcalc.commands.doctor import Diagnosis, Finding
from nas_altcalc.commands.plan import Forecast
from nas_altcalc.display import INTERVAL, LEAD, SCORE, PrintedTable, RowList
from nas_altcalc.verdict.looks import Looks
from tests.support import tiny
from tests.views import scenarios

ROOT = Path(__file__).parents[2]
MARKUP = '<script>alert("$1 & $2")</script>'


def shown(result):
    return BeautifulSoup(HTMLFormatter()(result), "html.parser")


def table_of(result, index=-1):
    table = shown(result).select("table")[index]
    headings = [cell.text for cell in table.select("thead th")]
    return [dict(zip(headings, (cell.text for cell in row), strict=True)) for row in table.select("tbody tr")]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    scenarios.failed_trials(folder := tmp_path_factory.mktemp("run"))
    return folder


@pytest.fixture(scope="module")
def rows(run):
    return nas_altcalc.results(run)


def test_results_show_the_pick_and_each_trial(rows):
    assert f"Trial {rows[0]['number']} is the pick" in shown(rows).text and scenarios.OUT_OF_MEMORY in shown(rows).text
    for cells, row in zip(table_of(rows), [row for row in rows if row["best_recipe"]], strict=True):
        assert (cells["model"], cells["state"], cells["routing"]) == (row["name"], row["state"], row["routing"])
        if row["state"] == "FAIL":
            assert cells["CIDEr"] == cells["best?"] == ""
        else:
            assert cells["CIDEr"] == f"{row['cider']:.3f}"
            assert cells["estimate (95%)"] == "{estimate:.3f} ({low:.3f} to {high:.3f})".format(**row)
            assert f"learning_rate: {row['params']['training.learning_rate']:.3g}" in cells["note"]
    assert not shown(rows).select("b")


def test_results_convert_with_a_column_for_each_choice(run, rows):
    frame = rows.to_dataframe()
    assert frame["routing.language"].tolist() == [row["params"]["routing.language"] for row in rows]
    assert frame.cider.dropna().tolist() == [row["cider"] for row in rows if row["state"] != "FAIL"]
    epochs, effects = nas_altcalc.results(run, epochs=True), nas_altcalc.results(run, effects=True)
    assert epochs.to_dataframe().groupby("number").size().to_dict() == {
        row["number"]: row["epochs"] for row in rows if row["epochs"]
    }
    assert [cells["CIDEr"] for cells in table_of(epochs)] == [f"{row['cider']:.3f}" for row in epochs]
    assert effects.to_dataframe().replace({float("nan"): None}).to_dict("records") == effects
    for cells, row in zip(table_of(effects), effects, strict=True):
        printed = float(cells["effect on CIDEr"])
        assert printed == pytest.approx(row["effect"], abs=5e-4) and printed * row["effect"] > 0


def test_a_long_table_is_cut_and_says_so():
    rows = RowList({"image_id": number, "caption": MARKUP} for number in range(1000))
    assert table_of(rows) == [{"image_id": str(number), "caption": MARKUP} for number in range(30)]
    assert "the first 30 of 1,000 rows" in shown(rows).text and len(rows.to_dataframe()) == 1000
    assert shown(RowList()).text == "There are no rows." and RowList().to_dataframe().empty


def test_a_table_tells_scores_apart_and_rounds_no_number_to_zero():
    columns = {"score": SCORE, "difference": LEAD, "interval": INTERVAL}
    close = PrintedTable.of(columns, [(0.5, None, None), (0.5002, -0.0002, (-0.00001, 0.01))])
    assert close.cells() == [["0.5000", "", ""], ["0.5002", "-0.0002", "-0.00001 to +0.0100"]]
    assert PrintedTable.of({"score": SCORE}, [[0.000052], [0.0]]).cells() == [["0.000052"], ["0.000000"]]


def test_a_search_gives_a_path_that_shows_its_trials(run, rows, tmp_path):
    folder = nas_altcalc.search(scenarios.space(), shutil.copytree(run, tmp_path / "run"))  # it has nothing left to do
    assert isinstance(folder, Path) and {folder} == {tmp_path / "run"}
    assert table_of(folder) == table_of(rows)
    assert HTMLFormatter()(folder / "run.json") is None and HTMLFormatter()(folder.parent) is None


def test_a_verdict_and_its_cost(tmp_path):
    scenarios.better(tmp_path)
    verdict = Looks.of(tmp_path).verdict
    paragraphs = [paragraph.text for paragraph in shown(verdict).select("p")]
    assert paragraphs[0] == f"Use {verdict.winner.name}. It beat up_down."
    assert {sentence.replace("`", "") for sentence in verdict.sentences} <= set(paragraphs)
    assert [cells["difference"] for cells in table_of(verdict, 0)[1:]] == [
        f"{row.difference:+.3f}" for row in verdict.comparisons
    ]
    frame = verdict.to_dataframe()
    assert frame.model.tolist() == [row.name for row in (verdict.winner, *verdict.comparisons)]
    assert list(zip(frame.low[1:], frame.high[1:], strict=True)) == [row.interval for row in verdict.comparisons]

    cost = nas_altcalc.confirm(tmp_path, seeds=8, dry_run=True)
    assert cost.epochs == cost.to_dataframe().epochs.sum() == sum(int(cells["epochs"]) for cells in table_of(cost)) > 0
    exported = nas_altcalc.export(tmp_path)
    assert verdict.lines[0] in shown(exported).text
    assert nas_altcalc.load_config(yaml.safe_load(shown(exported).pre.text)) == exported.config


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return nas_altcalc.train(tiny(training={"backend": "plain"}), tmp_path_factory.mktemp("model") / "<i>")


@pytest.fixture(scope="module")
def scores(trained):
    return nas_altcalc.evaluate(trained.folder, beam=1)


def test_a_training_and_its_scores(trained, scores):
    assert f"<i> holds epoch {trained.best.epoch}, with a validation CIDEr" in shown(trained).p.text
    assert [cells["validation loss"] for cells in table_of(trained)] == [f"{e.val_loss:.3f}" for e in trained.epochs]
    assert trained.to_dataframe().cider.tolist() == [epoch.score for epoch in trained.epochs]
    assert table_of(scores)[0]["CIDEr"] == f"{scores['CIDEr']:.4f}"
    assert scores.to_dataframe().to_dict("records") == [scores]


def test_rows_and_scores_are_still_stored_as_a_list_and_a_dictionary(rows, scores, tmp_path):
    for result, plain in ((rows, list(rows)), (scores, dict(scores))):
        assert isinstance(result, type(plain)) and repr(result) == repr(plain)
        for write in (json.dumps, yaml.dump, yaml.safe_dump):
            assert write(result) == write(plain)
        assert b"nas_altcalc" not in pickle.dumps(result)
        assert pickle.loads(pickle.dumps(result)) == copy.deepcopy(result) == plain
    torch.save({"scores": scores}, tmp_path / "saved.pt")
    assert torch.load(tmp_path / "saved.pt", weights_only=True) == {"scores": scores}


def test_a_replay():
    replayed = nas_altcalc.replay(ROOT / "experiments/routing_table/flickr8k.csv", trials=1, repeats=1)
    ours = replayed.outcomes[0]
    assert [cells["regret"] for cells in table_of(replayed)] == [f"{o.regret[-1]:.4f}" for o in replayed.outcomes]
    assert tuple(replayed.to_dataframe().filter(like="against plain TPE").iloc[0]) == ours.at_the_end
    curve = replayed.to_dataframe(curves=True).query("strategy == @ours.name")
    assert (curve.compute.tolist(), curve.regret.tolist()) == (replayed.compute, ours.regret)


def test_a_space_its_count_and_a_model():
    space = nas_altcalc.load_space(tiny(name=MARKUP, architecture={"channels": [1, 2]}))
    assert (shown(space).strong.text, shown(space).td.text) == (MARKUP, "[1, 2]")
    assert shown(nas_altcalc.check(space)).text == "The space is valid: 2 combinations, 2 distinct models."
    model = nas_altcalc.describe("nttud_v1", vocab_size=100, feature_size=8)
    page = shown(model)
    assert page.pre.text.splitlines() == model.equations and f"{model.parameters:,}" in page.table.text
    assert b64decode(page.img["src"].partition(",")[2]).decode() == model.svg


def test_a_forecast_and_a_diagnosis():
    forecast = shown(Forecast(7260, 3 * 2**30, 90, 2**29, 0, trials=40, workers=4))
    assert [cell.text for cell in forecast.select("td")] == [
        "about 2h 01m, for 40 trials, 4 at once",
        "about 1m 30s",
        "3.0 GiB in all, and 0.5 GiB for each trial",
    ]
    diagnosis = Diagnosis({MARKUP: [Finding("fail", "data", MARKUP)]}, [])
    assert table_of(diagnosis) == [{"status": "fail", "topic": "data", "finding": MARKUP}]
    assert "Fix what is marked" in shown(diagnosis).text and not shown(diagnosis).select("script")
    assert diagnosis.to_dataframe().values.tolist() == [[MARKUP, "fail", "data", MARKUP]]

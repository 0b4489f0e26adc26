"""Every view goes by the best estimate, and not by the luckiest trial."""

import csv
import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from bs4 import BeautifulSoup
from typer.testing import CliRunner

from nas_altcalc import InputError, confirm, export, paper, report, results
from nas_altcalc.cli import app
from nas_altcalc.cli.board import LiveBoard
from nas_altcalc.runs import open_run
from nas_altcalc.searching.policy import Progress
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.verdict.looks import Looks
from tests.pretend_runs import searched
from tests.views import scenarios
from tests.views.scenarios import served

RATES = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]
LUCKY = {"architecture.channels": 1, "routing.language": "per_channel", "training.dropout": 0.3}


def score(job, epoch, seed):
    """Two channels are worth 0.1, and nothing else matters. One training with one channel ends very luckily."""
    config = job.config
    if (config.architecture.channels, config.routing.language.hidden, config.training.dropout, epoch) == (
        *LUCKY.values(),
        3,
    ):
        return 0.57
    return 0.3 + 0.1 * config.architecture.channels + np.random.default_rng([job.trial, epoch]).normal(0, 0.02)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return searched(
        tmp_path_factory.mktemp("run"), score, training={"dropout": RATES, "epochs": 3}, search={"trials": 24}
    )


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def printed(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_all_views_name_the_best_estimate(run):
    rows = results(run)
    pick, luckiest = rows[0], max(rows, key=lambda row: row["cider"])
    assert luckiest["params"] == LUCKY and pick["params"]["architecture.channels"] == 2
    assert pick["low"] < pick["estimate"] < pick["high"] and pick["estimate"] == pytest.approx(0.5, abs=0.03)
    assert [row["estimate"] for row in rows] == sorted((row["estimate"] for row in rows), reverse=True)
    models = [row for row in rows if row["best_recipe"]]
    assert len(models) == 4 and sum(row["chance_best"] for row in models) == pytest.approx(1)
    assert [printed("results", run, *flag).count("COMPLETE") for flag in ([], ["--all"])] == [4, 24]

    said = f"Trial {pick['number']} is the pick"
    interval = f"{pick['estimate']:.3f} ({pick['low']:.3f} to {pick['high']:.3f})"
    exported, study = export(run), json.loads(served(run, "/api/studies/0"))
    assert exported.trial.number == pick["number"] and interval in exported.evidence
    assert [trial["number"] for trial in study["best_trials"]] == [pick["number"]]
    page = BeautifulSoup(report(run).read_text(), "html.parser")
    for text in (
        table := printed("results", run),
        page.select_one("#verdict").text,
        study["best_trials"][0]["note"]["body"],
    ):
        assert said in text and interval in text
    assert "20 more trainings are expected to improve the search's best CIDEr by 0.0" in table
    assert list(csv.DictReader(io.StringIO(served(run, "/csv/0")))) == list(
        csv.DictReader(io.StringIO(printed("results", run, "--csv")))
    )

    opened, board = open_run(run), LiveBoard()
    board(replace(Progress(opened.trials(), set(), 24, 24), ranking=Ranking(opened)))
    assert f"trial {pick['number']} leads" in board._status()


def test_confirm_begins_from_the_best_estimates(run, ray, quality):
    rows = results(run)
    ray.score = lambda job: job.config.routing.language.hidden != rows[0]["params"]["routing.language"]
    quality(lambda config: 0.9 if config.architecture.channels == 2 else 0.3)
    verdict = confirm(run, finalists=2)
    assert [trial.number for trial in verdict.finalists] == [row["number"] for row in rows if row["best_recipe"]][:2]
    winner = verdict.winner.number
    assert winner != rows[0]["number"] and export(run).trial.number == winner
    assert json.loads(served(run, "/api/studies/0"))["best_trials"][0]["number"] == winner


@pytest.mark.parametrize("outcome", ["better", "worse", "no_clear_difference"])
def test_every_view_opens_with_the_verdicts_own_lines(outcome, tmp_path):
    getattr(scenarios, outcome)(tmp_path)
    verdict = Looks.of(tmp_path).verdict
    name = verdict.winner.name if outcome == "better" else "up_down"
    assert verdict.verdict == outcome and verdict.lines[0].startswith(f"Use {name}. ") and export(tmp_path).name == name

    page, study = (
        BeautifulSoup(report(tmp_path).read_text(), "html.parser"),
        json.loads(served(tmp_path, "/api/studies/0")),
    )
    said = []
    paper(tmp_path, formats="md", progress=said.append)
    openings = [
        printed("results", tmp_path).splitlines(),
        [line.text for line in page.select(".answer :is(h2, p)")],
        study["user_attrs"][0]["value"].splitlines(),
        said[0].splitlines(),
    ]
    for lines in openings:
        assert lines[: len(verdict.lines)] == verdict.lines and "nas-altcalc export" in lines[len(verdict.lines)]
    assert (tmp_path / "paper/findings.md").read_text().startswith(verdict.lines[0])
    assert page.select_one("#diagram h2").text == f"The wiring of {name}"
    (best,) = study["best_trials"]
    assert {"key": "model", "value": name} in best["user_attrs"]

    for script in page.select("script"):
        script.decompose()
    texts = [printed("results", tmp_path), page.text, json.dumps(study)]
    texts += (path.read_text() for path in tmp_path.glob("paper/*.md"))
    assert not [text for text in texts if "winner" in text or "the pick" in text]


@pytest.mark.parametrize(("up_down", "side"), [(0.9, "ahead of"), (0.1, "behind")])
def test_without_a_verdict_the_pick_has_a_lead_only_if_it_leads(up_down, side, tmp_path):
    def score(job, *_):
        return up_down if job.config.architecture.channels == 1 else 0.5 + 0.01 * job.trial

    run = searched(tmp_path, score, architecture={"channels": [2, 3]})
    opening = BeautifulSoup(report(run).read_text(), "html.parser").select_one(".answer").text
    for text in (printed("results", run), opening):
        assert f"up_down, which lies outside the space, is {side} it by 0." in text and "nas-altcalc confirm" in text
    assert "lead" not in opening.partition("Next:")[0]


def test_tensorboard_gets_every_training_of_the_ledger(run, ray, quality, tmp_path):
    confirm(run, seeds=3, tuning=2)
    printed("results", run, "--tensorboard", tmp_path / "curves")
    written = [path.parent.relative_to(tmp_path / "curves") for path in tmp_path.glob("curves/*/*/events.*")]
    assert len(set(written)) == len(written) == 24 + len(ray.jobs)
    assert {path.parts[0].split("-")[0] for path in written} >= {"trial", "candidate"}


def test_a_run_begun_in_format_1_goes_on_picking_by_score(run):
    record = json.loads((run / "run.json").read_text())
    del record["pick"]
    (run / "run.json").write_text(json.dumps(record | {"upgraded_from": 1}))
    assert export(run).trial.params == results(run)[0]["params"] == LUCKY
    assert results(run)[0]["estimate"] < 0.57


def test_effects_come_with_intervals(run):
    effects = {(row["choice"], row["value"]): row for row in json.loads(printed("results", run, "--effects", "--json"))}
    two = effects["architecture.channels", 2]
    assert 0 < two["low"] < 0.05 < two["high"] < 0.08  # half of the 0.1 between the two values
    assert all(row["low"] < 0 < row["high"] for (choice, _), row in effects.items() if choice == "routing.language")
    assert f"{two['low']:+.3f} to {two['high']:+.3f}" in printed("results", run, "--effects")
    assert printed("results", run, "--effects", "--csv").startswith("choice,value,effect,low,high,tried\n")
    with pytest.raises(InputError, match="not both"):
        results(run, epochs=True, effects=True)


def test_a_best_recipe_at_the_edge_of_its_range_is_told(tmp_path):
    def told(best):
        run = searched(tmp_path / str(best), lambda job, *_: -abs(job.config.training.dropout - best), **space)
        return "lies at the edge of a range (dropout: 0.6)" in printed("results", run)

    space = {"architecture": {}, "routing": {}, "training": {"dropout": RATES}}
    assert (told(0.6), told(0.3)) == (True, False)


def test_an_interval_stays_within_what_the_score_can_be(tmp_path):
    rows = results(searched(tmp_path, lambda job, *_: [0.0, 0.3, 0.001, 0.0][job.trial]))
    assert min(row["low"] for row in rows) == 0


def test_scores_that_are_all_zero_are_explained(tmp_path):
    run = searched(tmp_path, lambda *_: 0.0)
    assert all("No model has learned" in text for text in (printed("results", run), report(run).read_text()))


def test_a_value_that_was_never_tried_is_marked(tmp_path):
    run = searched(tmp_path, architecture={"channels": [1, 2, 3]}, search={"trials": 4})
    tried = {row["value"]: row["tried"] for row in results(run, effects=True) if "channels" in row["choice"]}
    assert tried == {1: 2, 2: 2, 3: 0}
    one, two, three = (row for row in results(run, effects=True) if "channels" in row["choice"])
    assert one["effect"] == pytest.approx(-two["effect"]) and one["low"] < one["high"] and three["low"] is None
    assert printed("results", run, "--effects").count("untried") == 1 and "3 (untried)" in report(run).read_text()

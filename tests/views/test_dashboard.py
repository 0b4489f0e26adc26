import json
import re
from datetime import datetime
from importlib.resources import files
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from nas_altcalc import results
from nas_altcalc.runs import Details
from nas_altcalc.runs.loop import Failure
from nas_altcalc.views.dashboard.script import PATCHES
from tests.browser import browser_page, serving, traces
from tests.pretend import Search, epochs_of, run_through
from tests.pretend_runs import searched
from tests.support import tiny
from tests.views import scenarios

SPACE = tiny(routing={"language": ["per_channel", "from_attention"]}, search={"baselines": ["nttud_v1"]})


def status(url, method="GET", body=None, **headers):
    request = Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"} | headers)
    request.method = method
    try:
        with urlopen(request) as response:
            return response.status
    except HTTPError as error:
        return error.code


def test_the_dashboard_changes_nothing_and_answers_to_its_own_names_only(tmp_path):
    Search(SPACE, tmp_path).next_request()
    ledger = (tmp_path / "ledger.jsonl").read_bytes()
    with serving(tmp_path) as url:
        root = url.partition("/dashboard")[0]
        assert status(f"{root}/api/trials/0/tell", "POST", {"state": "Fail"}) == 403
        assert status(f"{root}/api/studies/0", "DELETE") == 403
        assert status(f"{root}/api/studies/0", Host="localhost:9000") == 200
        assert status(f"{root}/api/studies/0", Host="localhost.example") == 403
        assert (status(f"{root}/wiring/0.svg"), status(f"{root}/wiring/7.svg")) == (200, 404)
    assert (tmp_path / "ledger.jsonl").read_bytes() == ledger


@pytest.mark.slow
def test_the_dashboard_shows_a_trials_wiring_and_captions_and_follows_a_live_search(tmp_path):
    driver = Search(SPACE, tmp_path)
    first = driver.next_request()
    sample = {"image": "7.jpg", "caption": "a <unk> runs", "reference": "A dog ``` runs."}
    with serving(tmp_path) as url, browser_page() as page:
        page.goto(f"{url}/trials?numbers={first.trial}")
        page.get_by_text("2ch+joint A:merged L:circular J:from_language sum cascaded").first.wait_for()
        page.get_by_text("LSTM_L1(z1, hJ', clip(G1 ⊙ cJ'))").first.wait_for()
        assert page.get_by_alt_text("The wiring").evaluate("image => image.decode().then(() => image.naturalWidth)")
        driver.on_epochs(first.training, epochs_of(first, lambda *_: 0.5, 1), Details("node", 1, "", [sample]))
        driver = Search(SPACE, tmp_path)  # which pauses the trial
        page.get_by_text("after 1 of its 2 epochs").wait_for()
        assert "Paused" in page.inner_text("main") and "routing.language circular" in page.inner_text("main")
        run_through(driver)
        page.get_by_text("Trial 2").first.wait_for()  # with no reload
        page.get_by_text("a <unk> runs").wait_for()
        page.get_by_text("A dog ``` runs.").wait_for()


def test_each_fix_finds_its_place_in_the_dashboards_script():
    script = files("optuna_dashboard").joinpath("public/bundle.js").read_text(encoding="utf-8")
    for patch in PATCHES:
        script, matches = re.subn(patch.pattern, patch.replacement, script)
        assert matches == patch.matches, patch.pattern


def study_of(run):
    return json.loads(scenarios.served(run, "/api/studies/0"))


def plotted(study, name):
    return next(json.loads(one["graph_object"]) for one in study["plotly_graph_objects"] if one["id"] == name)


def test_a_choice_that_has_no_effect_on_a_model_is_absent_from_it(tmp_path):
    routing = {"attention": ["merged", "per_channel"], "language": ["merged", "per_channel", "from_attention"]}
    routing |= {"merge": ["sum", "mean"]}
    search = {"baselines": ["up_down", "transformer"], "trials": 30}
    study = study_of(searched(tmp_path, routing=routing, training={"dropout": [0.0, 0.1]}, search=search))
    shown = {}
    for trial in study["trials"]:
        label = next(attribute["value"] for attribute in trial["user_attrs"] if attribute["key"] == "routing")
        shown[label] = {param["name"].partition(".")[2]: param["param_external_value"] for param in trial["params"]}
        assert shown[label].pop("dropout") in ("0", "0.1")
    assert shown["transformer depth:2"] == {}
    assert shown["1ch A:per_channel L:per_channel"] == {"channels": "1", "language": "per_channel"}
    assert shown["1ch A:per_channel L:from_attention"] == {"channels": "1", "language": "from_attention"}
    everything = {"channels": "2", "attention": "merged", "language": "merged", "merge": "mean"}
    assert shown["2ch A:merged L:merged mean cascaded"] == everything

    chart = plotted(study, "choices")
    (transformer,) = (trace for trace in chart["data"] if trace["name"] == "transformer")
    assert [chart["layout"]["yaxis"]["ticktext"][row].partition(":")[0] for row in transformer["y"]] == ["dropout"]


def test_a_transformer_has_no_rule_where_the_others_are_the_users_own(tmp_path):
    routing = {"rules": {"half": "0.5 * self"}, "language": ["per_channel", "half"]}
    study = study_of(searched(tmp_path, architecture={}, routing=routing, search={"baselines": ["transformer"]}))
    assert [len(trial["params"]) for trial in study["trials"]] == [0, 1, 1]


def test_numbers_get_an_axis_that_holds_the_baselines_too(tmp_path):
    sizes = {"hidden_size": [16, 32, 8], "channels": [1, 2]}
    study = study_of(
        searched(tmp_path, architecture=sizes, routing={}, search={"baselines": ["nttud_v2"], "trials": 7})
    )
    shared = {choice["name"]: choice["distribution"] for choice in study["intersection_search_space"]}
    axes = [(shared[f"architecture.{key}"]["type"], shared[f"architecture.{key}"]["high"]) for key in sizes]
    assert axes == [("IntDistribution", 32), ("IntDistribution", 3)]


def test_times_are_those_of_the_epochs_and_are_left_out_where_none_were_recorded(tmp_path):
    scenarios.advance(Search(scenarios.space(trials=2), tmp_path / "timed"))
    study = study_of(tmp_path / "timed")
    for trial in study["trials"]:
        times = [datetime.fromisoformat(trial[f"datetime_{name}"]) for name in ("start", "complete")]
        assert all(time.tzinfo for time in times)
        assert [time.timestamp() - scenarios.BEGAN - 100 * trial["number"] for time in times] == [10, 32]
    (bars,) = plotted(study, "timeline")["data"]
    assert sorted(zip(bars["y"][::3], bars["x"][::3], bars["x"][1::3], strict=True)) == [
        (number, 100 * number + start, 100 * number + start + 2) for number in (0, 1) for start in (0, 10, 20)
    ]

    study = study_of(searched(tmp_path / "untimed"))
    assert "timeline" not in [plot["id"] for plot in study["plotly_graph_objects"]]
    assert not any("datetime_start" in trial or "datetime_complete" in trial for trial in study["trials"])


def points(page, plot):
    dots = [trace for trace in traces(page, plot) if trace["mode"] == "markers"]
    return sorted((x, y) for trace in dots for x, y in zip(trace["x"], trace["y"], strict=True))


@pytest.mark.slow
def test_the_plots_show_what_results_does_and_the_pages_fit(tmp_path):
    """With stopped, failed and hidden trials among the complete ones, and with a choice of 0."""
    choices = {"architecture": {"hidden_size": [4, 8, 12, 16]}, "training": {"dropout": [0.1, 0.2, 0.0]}}
    space = tiny(**choices, search={"sampler": "grid", "baselines": []})
    driver = Search(space, tmp_path)
    driver.on_failure(driver.next_request().training, Failure("NaN"))
    run_through(driver, lambda job, epoch, seed: (job.trial * 5 % 12 + epoch) / 7)
    Search(space, tmp_path, **{"architecture.hidden_size": [4, 12, 16]})
    rows = results(tmp_path)
    complete = {tuple(row["params"].values()): round(row["cider"], 4) for row in rows if row["state"] == "COMPLETE"}
    assert len(rows) == 9 and len(complete) > 2 and {row["state"] for row in rows} == {"COMPLETE", "PRUNED", "FAIL"}
    assert rows[0]["params"]["training.dropout"] == 0

    with serving(tmp_path) as url, browser_page() as page:
        page.set_viewport_size({"width": 1280, "height": 900})
        page.goto(url)
        page.get_by_text(f"Best Trial (number={rows[0]['number']})").wait_for()
        assert sorted(y for _, y in points(page, "plot-history")) == sorted(complete.values())
        assert len(traces(page, "graph-intermediate-values")) == 8
        assert "Objective" not in page.inner_text("main")

        page.goto(f"{url}/analytics")
        x, y, z = map(traces(page, "graph-contour")[0].get, "xyz")
        assert {(x[i], y[j]): value for j, row in enumerate(z) for i, value in enumerate(row) if value} == complete
        assert x == sorted(x) and max(x) >= 12  # as numbers
        assert set(points(page, "graph-rank")) == set(complete)
        assert points(page, "plot-slice") == sorted((size, score) for (size, _), score in complete.items())

        page.goto(f"{url}/trials?numbers={rows[0]['number']},{rows[1]['number']}")
        page.get_by_text("9 Trials").wait_for()
        page.wait_for_function("[...document.images].filter(image => image.naturalWidth > 300).length == 2")
        right = page.get_by_alt_text("The wiring").last.bounding_box()
        assert right["x"] + right["width"] <= page.evaluate("document.documentElement.scrollWidth") <= 1280

        page.goto(f"{url}/smartSelection")
        page.get_by_text(rows[0]["routing"]).first.wait_for()
        assert max(row.bounding_box()["height"] for row in page.locator("tbody tr").all()) < 90

        page.goto(url.partition("/studies")[0])
        page.get_by_label("delete study").click()
        page.get_by_role("button", name="Yes").click()
        page.get_by_text("This dashboard is read-only.").wait_for()

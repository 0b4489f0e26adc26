import json
from itertools import combinations
from xml.etree import ElementTree

import pytest
from bs4 import BeautifulSoup

from nas_altcalc import InputError, compare, confirm, load_config, report, results
from nas_altcalc.routing.diagram import wiring_diagram
from nas_altcalc.runs import open_run
from nas_altcalc.tasks.captioning.captioner import new_model
from nas_altcalc.tasks.captioning.dataset import Dataset
from nas_altcalc.tasks.captioning.store import open_dataset
from nas_altcalc.training.checkpoints import save_weights
from nas_altcalc.views.rows import to_csv
from tests.browser import browser_page
from tests.pretend import Search
from tests.pretend_runs import searched
from tests.support import tiny
from tests.views import scenarios

MARKUP = '</script><img src=x onerror="window.ran=1">{{ 7 * 7 }}'


def page_of(run):
    return BeautifulSoup(report(run).read_text(), "html.parser")


def traces(page, section):
    return json.loads(page.select_one(f"#{section} .chart")["data-figure"])["data"]


def test_without_a_verdict_it_claims_none_and_leaves_the_test_split_alone(tmp_path, monkeypatch):
    run = open_run(searched(tmp_path, name=MARKUP))
    for trial in run.trials():
        run.weights(trial.number).parent.mkdir(parents=True)
        save_weights(new_model(trial.candidate.config, open_dataset("demo")), run.weights(trial.number))
    split, read = Dataset.split, set()
    monkeypatch.setattr(Dataset, "split", lambda dataset, name: read.add(name) or split(dataset, name))
    page = page_of(tmp_path)
    assert read == {"val"}
    assert (page.h1.text, page.select("img")) == (MARKUP, [])
    assert "It is not confirmed" in page.select_one("#verdict").text
    assert [cell.text for cell in page.select("#captions th")][1:3] == ["trial 3", "up_down"]
    assert traces(page, "leaders")[-1]["x"] == pytest.approx([0.3, 0.2, 0.1, 0])


def test_the_leader_board_and_the_effects_are_those_of_results(tmp_path):
    page = page_of(searched(tmp_path, lambda job, epoch, seed: job.trial + 0.2 * seed, search={"seeds": 2}))
    for dot, row in zip(traces(page, "leaders")[:-1], results(tmp_path), strict=True):
        drawn = dot["x"] + dot["error_x"]["array"] + dot["error_x"]["arrayminus"]
        assert drawn == pytest.approx([row["estimate"], row["high"] - row["estimate"], row["estimate"] - row["low"]])
    channels = [row["effect"] for row in results(tmp_path, effects=True) if row["choice"] == "architecture.channels"]
    assert [dot["x"][0] for dot in traces(page, "effects")] == pytest.approx(channels)
    assert "no weights" in page.select_one("#captions").text


def test_the_best_so_far_never_falls(tmp_path):
    page = page_of(searched(tmp_path, lambda job, epoch, seed: [0.2, 0.4, 0.3, 0.5][job.trial]))
    line, *_ = traces(page, "compute")
    assert (line["x"], line["y"]) == ([4, 8, 12, 16], [0.2, 0.4, 0.4, 0.5])


def test_a_long_value_wraps_and_leaves_room_for_its_chart(tmp_path):
    twins = {"channels": ["per_channel", "merged"]}
    page = page_of(searched(tmp_path, routing={"language": ["merged", twins, "from_attention"]}))
    charts = [json.loads(chart["data-figure"])["layout"] for chart in page.select("#effects .chart")]
    (language,) = [chart for chart in charts if chart["title"]["text"] == "routing.language"]
    assert "{channels:<br>[per_channel,<br>merged]}" in language["yaxis"]["ticktext"]


def test_a_run_without_a_finished_trial_and_a_name_of_the_run_are_refused(tmp_path):
    Search(tiny(), tmp_path / "empty")
    with pytest.raises(InputError, match="no finished trial"):
        report(tmp_path / "empty")
    with pytest.raises(InputError, match="one of this command's inputs"):
        report(searched(tmp_path / "run"), tmp_path / "run" / "ledger.jsonl")


def test_a_comparison_has_a_page_with_a_run_or_without(tmp_path, ray, quality):
    quality(lambda config: 0.9 if config.architecture.feedback else 0.3)
    trained = compare(
        [tiny(name=MARKUP, architecture={"feedback": False}), tiny(name="old")], tmp_path / "run", seeds=3
    )
    tables = {"new": [0.1, 0.2, 0.15], "old": [0.9, 0.8, 0.85]}
    for name, scores in tables.items():
        lines = (f"{seed},{n},{score + n / 100}\n" for seed, score in enumerate(scores) for n in range(9))
        (tmp_path / f"{name}.csv").write_text("seed,example,accuracy\n" + "".join(lines))
    given = compare([tmp_path / f"{name}.csv" for name in tables], tmp_path / "out", higher_is_better=True)
    for verdict, path in ((trained, report(tmp_path / "run")), (given, tmp_path / "out/report.html")):
        page = BeautifulSoup(path.read_text(), "html.parser")
        assert [line.text for line in page.select(".answer :is(h2, p)")][: len(verdict.lines)] == verdict.lines
        assert verdict.lines[0].startswith("Use old.") and not page.select("img, #leaders")
        assert page.select("#verdict .scroll tr")[2].select("td")[-1].text == "old is ahead"
        assert traces(page, "verdict")[0]["x"] == [verdict.comparisons[0].difference]


def test_every_colour_has_a_key_and_a_running_search_is_called_a_snapshot(tmp_path):
    search = scenarios.advance(Search(scenarios.space(), tmp_path), requests=11)
    search.on_start(search.next_request().training)
    page = page_of(tmp_path)
    assert "This is a snapshot" in page.body.find().text
    for chart in page.select(".chart"):
        data = json.loads(chart["data-figure"])["data"]
        keyed = {trace["marker"]["color"] for trace in data if trace["showlegend"]}
        assert {trace["marker"]["color"] for trace in data} == keyed


@pytest.mark.parametrize("language", ["merged", "from_attention", "mix"])
@pytest.mark.parametrize("channels", [2, 3])
def test_a_diagrams_labels_do_not_overlap(channels, language):
    routing = {
        "attention": "merged",
        "language": language,
        "merge": "mean",
        "rules": {"mix": "0.25 * self + 0.75 * joint"},
    }
    svg = wiring_diagram(
        load_config({"architecture": {"channels": channels, "joint_lstm": True}, "routing": routing})
    ).svg()
    labels = BeautifulSoup(svg, "html.parser").select('.hidden text[font-size="10"]')
    assert len(labels) >= channels**2 + channels
    for one, other in combinations(labels, 2):
        across, down = (abs(float(one[axis]) - float(other[axis])) for axis in "xy")
        assert across >= 2.5 * (len(one.text) + len(other.text)) or down >= 9


def test_a_spreadsheet_runs_no_text_of_the_users():
    assert to_csv([{"failure": "=1+1", "cider": -1, "params": {"rule": "@x"}}]).splitlines()[1] == "'=1+1,-1,'@x"


@pytest.mark.slow
def test_the_page_draws_offline_and_users_text_stays_text(tmp_path, ray, monkeypatch):
    monkeypatch.setattr("nas_altcalc.verdict.scores.predict_from", lambda *arguments: [MARKUP] * len(arguments[4]))
    rates = {"learning_rate": {"low": 1e-3, "high": 1e-2, "log": True}}
    verdict = confirm(searched(tmp_path, name=MARKUP, training=rates, search={"sampler": "random", "trials": 8}))
    address = report(tmp_path).as_uri()
    with browser_page() as page:
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.goto(address)
        charts = page.locator(".chart").all()
        assert len(charts) == 9
        assert all(chart.locator(".point").count() for chart in charts)
        assert verdict.sentences[0] in page.inner_text("#verdict")
        assert page.locator("#diagram .edge").count() >= 4
        assert page.inner_text("h1") == page.locator("#captions td").nth(1).inner_text() == MARKUP
        assert (page.evaluate("window.ran"), requests, errors) == (None, [address], [])
        names = set()
        for button in page.get_by_text("Save as SVG").all():
            with page.expect_download() as saved:
                button.click()
            names.add(saved.value.suggested_filename)
            if saved.value.suggested_filename.endswith("-leader-board.svg"):
                words = "".join(ElementTree.parse(saved.value.path()).getroot().itertext())
        assert len(names) == len(charts) + 1 and "Leader board" in words and "own score" in words
        for width in (1280, 1920):
            page.set_viewport_size({"width": width, "height": 720})
            box = page.locator(".answer").evaluate("table => table.getBoundingClientRect().bottom + scrollY")
            assert box < 720 and page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.locator("#verdict > .scroll").evaluate("table => table.scrollWidth <= table.clientWidth")

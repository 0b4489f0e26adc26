"""The report and the dashboard, on a laptop's screen. What they show must be what `results` says."""

import csv
import re
from collections import Counter, defaultdict
from contextlib import ExitStack
from statistics import fmean
from typing import NamedTuple

import pytest
import yaml

from nas_altcalc import export, prepare_pairs, report, results
from nas_altcalc.verdict.looks import Looks
from tests.browser import browser_page, serving, traces
from tests.executors.live import LiveSearch, trials_in
from tests.pretend import Search
from tests.support import tiny
from tests.views import scenarios

pytestmark = pytest.mark.slow

WIDTH, HEIGHT = 1280, 720
PHONE = {"width": 390, "height": 844}
SEARCHES = ["no_verdict", "failed_trials", "two_objectives", "thousand_trials"]
CHANNELS, JOINT = "architecture.channels", "architecture.joint_lstm"

# What is wider than its place, and any plot that leaves much of its place empty.
MISFITS = """() => [
    ...[document.documentElement, ...document.querySelectorAll(".scroll, pre, #summary, .MuiListItemButton-root")]
        .filter(each => each.scrollWidth > each.clientWidth + 1 && !each.closest(".MuiDrawer-root")),
    ...[...document.querySelectorAll(".js-plotly-plot")]
        .filter(plot => Math.abs(plot._fullLayout.width / plot.clientWidth - 1) > 0.05),
].map(each => `${each.tagName} ${each.id} ${each.className}`)"""

# The titles, labels and keys that reach beyond their plot, and the labels of rows that touch the next one.
CUT_OR_OVERLAPPING = """plots => [...document.querySelectorAll(plots)].flatMap(plot => {
    const frame = plot.getBoundingClientRect(), box = text => text.getBoundingClientRect();
    const inside = ({left, right, top, bottom}) =>
        left > frame.left - 1 && right < frame.right + 1 && top > frame.top - 1 && bottom < frame.bottom + 1;
    const rows = [...plot.querySelectorAll(".ytick text")].sort((one, other) => box(one).top - box(other).top);
    const texts = [...plot.querySelectorAll(".xtitle, .ytitle, .gtitle, .ytick text, .legendtext")];
    return [
        ...texts.filter(text => !inside(box(text))),
        ...rows.slice(1).filter((row, index) => box(row).top < box(rows[index]).bottom - 1),
    ].map(text => text.textContent);
})"""


class Case(NamedTuple):
    name: str
    folder: object
    rows: list
    pick: dict  # the row of the model that is recommended
    report: str
    dashboard: str


@pytest.fixture(scope="module")
def case(request, tmp_path_factory):
    getattr(scenarios, request.param)(folder := tmp_path_factory.mktemp(request.param))
    rows = results(folder)
    name = export(folder).name
    with serving(folder) as url:
        pick = next(row for row in rows if row["name"] == name)
        yield Case(request.param, folder, rows, pick, report(folder).as_uri(), url)


@pytest.fixture(scope="module")
def browser():
    with browser_page() as page:
        yield page


@pytest.fixture
def page(browser):
    errors = []
    browser.set_viewport_size({"width": WIDTH, "height": HEIGHT})
    browser.on("pageerror", listener := lambda error: errors.append(error))
    yield browser
    browser.goto("about:blank")
    browser.remove_listener("pageerror", listener)
    assert not errors


def cases(*names):
    return pytest.mark.parametrize("case", names, indirect=True)


def complete(rows):
    return [row for row in rows if row["state"] == "COMPLETE"]


def leaders_of(rows, pick):
    """The first models, of which the pick's goes by the pick."""
    best = (row for row in complete(rows) if row["best_recipe"])
    return [pick if row["fingerprint"] == pick["fingerprint"] else row for row in best][:15]


def recommending(row):
    return re.compile(rf"Trial {row['number']}( \(\w+\))? is the pick|Use {row['name']}\.")


def front_of(case):
    front = [row for row in case.rows if row.get("pareto")]
    assert (1 < len(front) < len(case.rows)) == (case.name == "two_objectives")
    return front


def cells(page, rows):
    return page.eval_on_selector_all(rows, "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))")


def charted(page, section):
    return page.eval_on_selector(f"#{section} .chart", "chart => chart.data")


def dots(data):
    """Without the entries of a key, which have no place."""
    drawn = [trace for trace in data if trace["mode"] in ("markers", "markers+text")]
    return sorted(dot for trace in drawn for dot in zip(trace["x"], trace["y"], strict=True) if dot[0] is not None)


def on_the_first_screen(page, selector):
    box = page.locator(selector).bounding_box()
    return box["y"] + box["height"] < HEIGHT


def check_report(page, address, rows, pick):
    page.goto(address)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate(MISFITS) == []
    for state, count in Counter(row["state"] for row in rows).items():
        assert f"{count} {state.lower().replace('fail', 'failed')}" in page.inner_text("h1 + p")
    assert page.inner_text("#diagram h2") == f"The wiring of {pick['name']}"
    assert recommending(pick).match(page.inner_text(".answer h2")) and on_the_first_screen(page, ".answer")

    for shown, row in zip(cells(page, "#trials tr")[1:], rows, strict=True):
        is_scored = row["cider"] is not None
        estimate = "{estimate:.3f} ({low:.3f} to {high:.3f})".format(**row) if is_scored else ""
        assert shown[:3] == [row["name"], row["state"], estimate]
        assert shown[4] == (f"{row['cider']:.3f}" if is_scored else "")
        assert [*shown[6:8], shown[9]] == [str(row["epochs"]), f"{row['parameters']:,}", row["routing"]]

    *estimates, scores = charted(page, "leaders")
    names = page.eval_on_selector("#leaders .chart", "chart => chart.layout.yaxis.ticktext")
    leaders = leaders_of(rows, pick)
    assert names[: len(leaders)] == [row["name"] for row in leaders]
    assert [trace["x"][0] for trace in estimates[: len(leaders)]] == pytest.approx([row["estimate"] for row in leaders])
    assert scores["x"][: len(leaders)] == [row["cider"] for row in leaders]

    scored = [row for row in rows if row["cider"] is not None]
    assert dots(charted(page, "size")) == sorted((row["parameters"], row["cider"]) for row in scored)
    assert page.locator("#size .scatterlayer .point").count() == len(scored)
    best, *_, on_top = (trace for trace in charted(page, "compute") if trace["x"] != [None])
    assert best["y"][-1] == max(row["cider"] for row in complete(rows))
    assert on_top["y"] == [pick["cider"]]


def check_first_page(page, rows, pick):
    """Of the dashboard, which is open already."""
    page.locator("#summary").get_by_text(recommending(pick)).wait_for()
    assert on_the_first_screen(page, "#summary")
    finals = sorted((row["number"], round(row["cider"], 4)) for row in complete(rows))
    page.wait_for_function(f"document.getElementById('plot-history')?.data?.some(t => t.y.length == {len(finals)})")
    assert dots(traces(page, "plot-history")) == finals
    leaders = leaders_of(rows, pick)
    estimates = [trace["x"][0] for trace in traces(page, "user-defined-plot:estimates")]
    assert estimates[: len(leaders)] == pytest.approx([row["estimate"] for row in leaders])
    assert page.get_by_text("Timeline", exact=True).count() == 1 and traces(page, "user-defined-plot:timeline")
    assert page.evaluate(CUT_OR_OVERLAPPING, "[id='user-defined-plot:choices']") == []
    (importances,) = traces(page, "graph-hyperparameter-importances")
    assert CHANNELS in importances["y"][-2:]  # it moves the made-up scores most
    if "pareto" not in pick:
        assert f"Best Trial (number={pick['number']})\nCIDEr {round(pick['cider'], 4)}" in page.inner_text("main")
        curves = {int(trace["name"].split()[1][1:]): trace["y"] for trace in traces(page, "graph-intermediate-values")}
        assert {number: curve[-1] for number, curve in curves.items() if curve} == {
            row["number"]: round(row["cider"], 4) for row in rows if row["cider"] is not None
        }
    assert "Objective Value" not in page.inner_text("main") and page.evaluate(MISFITS) == []


def check_analytics(page, case):
    outside = {CHANNELS: 3, JOINT: False}  # NTTUD-v2's, which is drawn too
    rows = [row | {"params": outside | row["params"]} for row in complete(case.rows)]
    by_choices = defaultdict(list)
    for row in rows:
        by_choices[str(row["params"][CHANNELS]), str(row["params"][JOINT])].append(round(row["cider"], 4))
    page.locator('a[href$="/analytics"]').click()
    if len(case.rows) > 100:
        page.get_by_text("Load plot anyway").click()

    x, y, z = map(traces(page, "graph-contour")[0].get, "xyz")
    contour = {(str(x[i]), y[j]): value for j, row in enumerate(z) for i, value in enumerate(row) if value}
    assert contour == pytest.approx({choices: fmean(scores) for choices, scores in by_choices.items()})
    assert Counter((str(x), y) for x, y in dots(traces(page, "graph-rank"))) == {
        choices: len(own) for choices, own in by_choices.items()
    }
    assert dots(traces(page, "plot-slice")) == sorted((r["params"][CHANNELS], round(r["cider"], 4)) for r in rows)
    scores, edf = [row["cider"] for row in complete(case.rows)], traces(page, "plot-edf-0")[0]["x"]
    assert (edf[0], edf[-1]) == pytest.approx((min(scores), max(scores)), abs=1e-4)
    assert page.locator("#plot-slice .ytitle").text_content() == "CIDEr"
    assert "Objective Value" not in page.inner_text("main") and page.evaluate(MISFITS) == []


def check_table(page, case):
    by_number, width = {row["number"]: row for row in case.rows}, page.viewport_size["width"]
    page.locator('a[href$="/smartSelection"]').click()
    routing = page.locator("tbody td", has_text=by_number[0]["routing"]).first.bounding_box()
    assert routing["x"] + routing["width"] < width and routing["height"] < 90
    headings = [text.partition("\n")[0] for text in cells(page, "thead tr")[0]]
    table = cells(page, "tbody tr")
    assert len(table) == min(len(case.rows), 50)
    for shown in (dict(zip(headings, texts, strict=True)) for texts in table):
        row = by_number[int(shown["Number"])]
        assert (shown["State"].upper(), shown["routing"]) == (row["state"], row["routing"])
        assert shown["CIDEr"] == (str(round(row["cider"], 4)) if row["state"] == "COMPLETE" else "")
        assert shown["estimate"] == ("" if row["estimate"] is None else str(round(row["estimate"], 4)))
        assert len(shown["Param training.learning_rate"]) <= len("0.001234")
    with page.expect_download() as saved:
        page.get_by_text("Download CSV File").click()
    with saved.value.path().open() as lines:
        assert {int(line["number"]): line["cider"] for line in csv.DictReader(lines)} == {
            number: str(row["cider"] or "") for number, row in by_number.items()
        }


def check_two_trials(page, case):
    pair = case.pick, case.rows[-1]  # the last has failed, if any has
    address = f"{case.dashboard}/trials?numbers={pair[0]['number']},{pair[1]['number']}"
    page.evaluate("url => { history.pushState({}, '', url); dispatchEvent(new PopStateEvent('popstate')) }", address)
    page.wait_for_function("[...document.images].filter(image => image.naturalWidth > 300).length == 2")
    left, right = (diagram.bounding_box() for diagram in page.get_by_alt_text("The wiring").all())
    assert left["x"] + left["width"] < right["x"] < right["x"] + right["width"] <= page.viewport_size["width"]
    assert right["width"] > 400
    text = page.inner_text("main")
    assert recommending(case.pick).search(text)
    assert all(row["routing"] in text and (row["failure"] or "") in text for row in pair)
    assert page.evaluate(MISFITS) == []


def check_report_of_a_search(page, case):
    check_report(page, case.report, case.rows, case.pick)
    assert case.pick["routing"] in page.inner_text(".answer")
    assert not page.locator("#unfinished").count()

    failed = ", ".join(str(row["number"]) for row in case.rows if row["state"] == "FAIL")
    assert bool(failed) == (case.name == "failed_trials")
    assert cells(page, "#failures tr")[1:] == ([[failed, scenarios.OUT_OF_MEMORY]] if failed else [])

    front = front_of(case)
    assert [row[:3] for row in cells(page, "#front tr")[1:]] == [
        [row["name"], f"{row['cider']:.3f}", f"{row['parameters']:,}"] for row in front
    ]
    if front:
        beaten, best, *_ = charted(page, "front")
        assert dots([best]) == sorted((row["parameters"], row["cider"]) for row in front)
        assert dots([beaten, best]) == sorted((row["parameters"], row["cider"]) for row in case.rows)


@cases(*SEARCHES)
def test_both_views_show_a_search(page, case):
    """It moves between the dashboard's pages without loading them anew, which would take most of the time."""
    check_report_of_a_search(page, case)
    page.goto(case.dashboard)
    check_first_page(page, case.rows, case.pick)
    assert "It is not confirmed" in page.inner_text("#summary")
    if front := front_of(case):
        (best,) = (trace for trace in traces(page, "graph-pareto-front") if trace["marker"].get("colorscale") == "Reds")
        assert dots([best]) == sorted((round(row["cider"], 4), row["parameters"]) for row in front)
        assert page.locator("#graph-pareto-front :is(.xtitle, .ytitle)").all_text_contents() == ["CIDEr", "parameters"]
        assert dots(traces(page, "user-defined-plot:front-parameters")[-1:]) == sorted(
            (row["parameters"], row["cider"]) for row in front
        )
        assert f": {', '.join(str(row['number']) for row in front)}." in page.inner_text("#summary")
    check_analytics(page, case)
    check_table(page, case)
    check_two_trials(page, case)


@cases("worse")
def test_both_views_open_with_the_verdict(page, case):
    verdict = Looks.of(case.folder).verdict
    check_report(page, case.report, case.rows, case.pick)
    assert page.locator(".answer :is(h2, p)").all_inner_texts()[:-1] == verdict.lines
    leads = [row.difference for row in verdict.controls]
    assert [trace["x"][0] for trace in charted(page, "verdict")] == leads
    printed = [float(row[4]) for row in cells(page, "#verdict > .scroll tr")[2:]]
    assert printed == pytest.approx(leads, abs=5e-4)

    page.goto(case.dashboard)
    check_first_page(page, case.rows, case.pick)
    assert "\n".join(verdict.lines) in page.inner_text("#summary")


@cases("worse")
def test_on_a_phone_the_report_fits_and_a_swipe_on_a_chart_scrolls(browser, case):
    with browser.context.browser.new_context(viewport=PHONE, is_mobile=True, has_touch=True, offline=True) as phone:
        page = phone.new_page()
        page.goto(case.report)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.evaluate("innerWidth") == PHONE["width"]
        assert page.evaluate(MISFITS) == [] and page.evaluate(CUT_OR_OVERLAPPING, ".chart") == []

        plot = page.locator("#leaders .nsewdrag")
        plot.scroll_into_view_if_needed()
        box, before, touch = plot.bounding_box(), page.evaluate("scrollY"), phone.new_cdp_session(page)
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        for kind, moved in [("touchStart", 0), *(("touchMove", moved) for moved in range(20, 160, 20))]:
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y - moved}]})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        page.wait_for_function("before => scrollY > before + 80", arg=before, timeout=20_000)


def test_both_views_follow_a_search_from_its_first_trial_to_its_verdict(page, tmp_path):
    search = Search(scenarios.space(), tmp_path)
    with serving(tmp_path) as url:
        page.goto(url)  # and never again
        page.locator("#summary").get_by_text("No trial in the space is complete yet.").wait_for()

        scenarios.advance(search, requests=11)
        search.on_start((running := search.next_request()).training)
        midway, midway_report = results(tmp_path), report(tmp_path)
        assert [row["number"] for row in midway if row["state"] == "RUNNING"] == [running.trial]
        check_first_page(page, midway, midway[0])

        scenarios.advance(Search(scenarios.space(), tmp_path))
        verdict = scenarios.confirm_with(tmp_path, lambda config: 0.5)
        page.locator("#summary").get_by_text(verdict.sentences[0]).wait_for()
        rows = results(tmp_path)
        check_first_page(page, rows, next(row for row in rows if row["name"] == verdict.recommended.name))

        check_report(page, midway_report.as_uri(), midway, midway[0])
        assert on_the_first_screen(page, "#unfinished")


def test_where_lower_is_better_both_views_say_so_and_lead_with_the_lowest(page, tmp_path):
    (tmp_path / "pairs.tsv").write_text("".join(f"{number}\t{' '.join(str(number))}\n" for number in range(300)))
    prepare_pairs(tmp_path / "pairs.tsv", tmp_path / "pairs.h5")
    scenarios.advance(Search(scenarios.space() | {"data": str(tmp_path / "pairs.h5")}, run := tmp_path / "run"))
    rows = complete(results(run))
    assert rows[0]["word_error_rate"] < fmean(row["word_error_rate"] for row in rows)

    page.goto(report(run).as_uri())
    titles = page.locator(".chart :is(.xtitle, .ytitle)").all_text_contents()
    titles += page.locator("#trials th").all_text_contents()
    named = [title for title in titles if "word error rate" in title]
    assert len(named) > 5 and all("lower is better" in title for title in named)
    assert charted(page, "compute")[0]["y"][-1] == min(row["word_error_rate"] for row in rows)
    with serving(run) as url:
        page.goto(url)
        page.get_by_text(f"Best Trial (number={rows[0]['number']})").wait_for()
        assert "lower is better" in page.locator("#plot-history .ytitle").text_content()


def test_the_dashboard_follows_a_search_on_ray(page, tmp_path):
    space = tiny(architecture={"channels": [1, 2]}, search={"trials": 4}, resources={"gpus_per_trial": 0})
    (tmp_path / "space.yaml").write_text(yaml.safe_dump(space))
    with LiveSearch(tmp_path / "space.yaml", "--out", run := tmp_path / "run") as search, ExitStack() as stack:
        with search.frozen_when(lambda: any(trial.state == "RUNNING" for trial in trials_in(run).values())):
            page.goto(stack.enter_context(serving(run)))  # and never again
            page.locator("#summary").get_by_text("No trial in the space is complete yet.").wait_for()
        search.ends()
        rows = results(run)
        page.get_by_text(f"Best Trial (number={rows[0]['number']})").wait_for()
        finals = sorted((row["number"], round(row["cider"], 4)) for row in complete(rows))
        page.wait_for_function(f"document.getElementById('plot-history')?.data?.some(t => t.y.length == {len(finals)})")
        assert dots(traces(page, "plot-history")) == finals

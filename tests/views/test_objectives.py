from statistics import median

import pytest

from nas_altcalc import InputError, export, export_front, load_config, paper, results
from nas_altcalc.routing import count_parameters
from nas_altcalc.routing.equations import equations
from tests.pretend import Search, run_through
from tests.support import run_command, tiny

SIZES = tiny(architecture={"hidden_size": [4, 8, 12, 16]}, search={"baselines": []})
CIDER = {4: 0.1, 8: 0.5, 12: 0.4, 16: 0.6}


def finish_each(driver, **measures):
    run_through(driver, lambda job, *_: CIDER[job.config.architecture.hidden_size], **measures)


def front_sizes(folder):
    return [row["params"]["architecture.hidden_size"] for row in results(folder) if row["pareto"]]


def test_the_front_of_cider_against_parameters_is_shown_and_exported(tmp_path):
    driver = Search(SIZES, tmp_path / "run", **{"search.objectives": ["cider", "parameters"]})
    finish_each(driver)
    assert front_sizes(tmp_path / "run") == [16, 8, 4]
    assert {trial.params["architecture.hidden_size"] for trial in driver.study().best_trials} == {
        4,
        8,
        16,
    }
    written = export_front(tmp_path / "run", tmp_path / "front")
    assert [load_config(path).architecture.hidden_size for path in written] == [16, 8, 4]
    assert "front-parameters.svg" in [path.name for path in paper(tmp_path / "run", formats="svg")]
    shown = run_command("results", tmp_path / "run").stdout.partition("The Pareto front of")[2].partition("\n\n")[0]
    assert len(shown.splitlines()) == 5


def test_the_front_of_cider_against_decoding_time(tmp_path):
    driver = Search(SIZES, tmp_path, **{"search.objectives": "Decoding-Time"})
    finish_each(driver, decoding_ms=lambda job: {4: 2, 8: 3, 12: 1, 16: 3}[job.config.architecture.hidden_size])
    assert front_sizes(tmp_path) == [16, 12]


def test_tpe_favours_the_front_of_several_objectives(tmp_path):
    """Every width scores alike, so the narrowest models are the front. A blind draw's median width is 250."""
    space = tiny(
        architecture={"hidden_size": {"low": 2, "high": 500}},
        search={"trials": 30, "objectives": "parameters", "baselines": []},
    )
    widths = [job.config.architecture.hidden_size for job in run_through(Search(space, tmp_path))]
    assert len(widths) == 30
    assert median(widths[10:]) < 100


def test_one_objective_has_no_front(tmp_path):
    run_through(Search(SIZES, tmp_path))
    with pytest.raises(InputError, match="only objective"):
        export_front(tmp_path, tmp_path / "front")


def test_a_learned_routing_is_exported_as_the_rule_that_it_became(tmp_path):
    driver = Search(tiny(routing={"language": {"cell": "learned"}}, search={"baselines": []}), tmp_path)
    finish_each(
        driver, learned=lambda _: {"learned_language_cell_1": "0.75 * previous_language_1 + 0.25 * attention_1"}
    )
    export(tmp_path, tmp_path / "best.yaml")
    assert "(hL1, cL1) = LSTM_L1(z1, hL1', clip(0.25 cA1 + 0.75 cL1'))" in equations(
        load_config(tmp_path / "best.yaml")
    )
    assert results(tmp_path, epochs=True)[-1]["learned_language_cell_1"].startswith("0.75")


def test_a_search_keeps_to_its_constraints_and_its_matched_size(tmp_path):
    space = tiny(architecture={"channels": [1, 2, 3]}, routing={"attention": ["per_channel", "merged"]})
    settings = {"search.match_parameters": 50_000, "search.constraints.max_cell_growth": 2, "search.pruner": "none"}
    run_through(driver := Search(space, tmp_path, **settings))
    rows = results(tmp_path)
    assert sorted(row["params"]["architecture.channels"] for row in rows) == [1, 2, 2]
    assert [row["parameters"] for row in rows] == pytest.approx([50_000] * 3, rel=0.04)
    assert count_parameters(export(tmp_path).config, driver.folder.data_sizes) == rows[0]["parameters"]

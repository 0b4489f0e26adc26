import csv
import io
from dataclasses import replace
from random import Random

import pytest
from optuna import create_study
from optuna.pruners import SuccessiveHalvingPruner
from optuna.samplers import TPESampler

from nas_altcalc import InputError, export, load_config, results
from nas_altcalc.routing import candidate_key, fingerprint
from nas_altcalc.runs.loop import Failure
from nas_altcalc.runs.trials import ranked
from nas_altcalc.training.records import Metric
from nas_altcalc.views.rows import to_csv
from tests.pretend import Search, epochs_of, run_through
from tests.support import tiny

# 16 combinations and 9 models; Up-Down and NTTUD-v1 are among them, and NTTUD-v2 is not.
SPACE = tiny(
    architecture={"channels": [1, 2], "joint_lstm": [False, True]},
    routing={"attention": ["per_channel", "merged"], "language": ["per_channel", "circular"]},
    search={"pruner": "none"},
)


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
def test_no_candidate_trains_twice_and_the_search_ends_with_the_space(sampler, tmp_path):
    jobs = run_through(Search(SPACE, tmp_path, **{"search.sampler": sampler, "training.dropout": [0.1, 0.2]}))
    assert len(jobs) == len({candidate_key(job.config) for job in jobs}) == 18
    assert [row["state"] for row in results(tmp_path)] == ["COMPLETE"] * 18


def test_tpe_goes_where_the_scores_are(tmp_path):
    space = tiny(training={"epochs": 1, "dropout": {"low": 0, "high": 0.9}}, search={"trials": 30})
    jobs = run_through(Search(space, tmp_path), lambda job, *_: -abs(job.config.training.dropout - 0.8))
    assert sum(job.config.training.dropout > 0.65 for job in jobs[15:]) >= 10


def test_where_tpe_repeats_itself_the_search_tries_a_point_nearby(tmp_path, monkeypatch):
    favoured = {"training.dropout": 0.1, "training.batch_size": 1, "training.max_words": 1, "training.clip_norm": 1}
    monkeypatch.setattr(TPESampler, "sample_relative", lambda *_: favoured)
    space = tiny(training={key.partition(".")[2]: [value * n for n in range(1, 9)] for key, value in favoured.items()})
    driver = Search(space, tmp_path, **{"search.baselines": [], "search.trials": 10})
    run_through(driver)
    changed = [sum(trial.params[key] != value for key, value in favoured.items()) for trial in driver.stored]
    assert changed == [0] + [1] * 9


def test_the_search_seed_decides_the_proposals(tmp_path):
    def proposals(name, seed):
        (tmp_path / name).mkdir()
        return [job.config for job in run_through(Search(SPACE, tmp_path / name, **{"search.seed": seed}))]

    assert proposals("a", 0) == proposals("b", 0) != proposals("c", 1)


def test_baselines_run_first_and_one_outside_the_space_is_not_exported(tmp_path):
    driver = Search(SPACE, tmp_path, **{"search.baselines": ["nttud_v2", "nttud_v1"], "search.trials": 4})
    run_through(driver, lambda job, *_: 1 - job.trial / 10)
    rows = results(tmp_path)
    assert [row["baseline"] for row in rows] == ["nttud_v2", "nttud_v1", None, None]
    assert rows[0]["params"] == driver.stored[0].params == {}
    assert rows[1]["params"] == driver.stored[1].params != {}
    assert export(tmp_path).trial.number == 1
    assert export(tmp_path, trial=0).config.architecture.channels == 3


def test_stopped_trials_are_pruned_and_cannot_win_but_baselines_run_on(tmp_path):
    settings = {"search.pruner": "asha", "search.baselines": ["up_down", "nttud_v1"], "search.trials": 3}
    scores = {0: [0.9, 0.2], 1: [0.1, 0.3], 2: [0.5, 9.0]}
    driver = Search(SPACE, tmp_path, **settings)
    run_through(driver, lambda job, epoch, seed: scores[job.trial][epoch - 1])
    rows = [(row["number"], row["state"], row["cider"]) for row in results(tmp_path)]
    assert (sorted(rows[:2]), rows[2]) == ([(0, "COMPLETE", 0.2), (1, "COMPLETE", 0.3)], (2, "PRUNED", 0.5))
    assert driver.stored[0].intermediate_values == {1: 0.9, 2: 0.2}
    assert export(tmp_path).trial.state == "COMPLETE"


@pytest.mark.parametrize(("after", "factor"), [(1, 2), (2, 3)])
def test_halving_stops_the_trials_that_optunas_pruner_would(after, factor, tmp_path):
    def score(trial, epoch):
        return Random(f"{trial} {epoch}").randrange(8)  # with ties

    settings = {"pruner": "asha", "prune_after": after, "prune_factor": factor, "baselines": [], "trials": 30}
    space = tiny(training={"epochs": 7, "dropout": {"low": 0, "high": 0.5}}, search=settings | {"sampler": "random"})
    run_through(driver := Search(space, tmp_path), lambda job, epoch, seed: score(job.trial, epoch))
    study, expected = create_study(direction="maximize", pruner=SuccessiveHalvingPruner(after, factor)), []
    for trial in (study.ask() for _ in range(30)):
        for epoch in range(1, 8):
            trial.report(score(trial.number, epoch), epoch)
            if trial.should_prune():
                break
        study.tell(trial, 0)
        expected.append(epoch)
    assert [len(trial.epochs) for trial in driver.policy.trials.values()] == expected and len(set(expected)) > 2


def test_a_trial_scores_the_mean_of_its_seeds(tmp_path):
    run_through(Search(tiny(training={"seed": 4}, search={"seeds": 3}), tmp_path), lambda _, n, seed: n * seed)
    assert [(row["cider"], row["seconds"]) for row in results(tmp_path)] == [(10, 12)]
    table = list(csv.DictReader(io.StringIO(to_csv(results(tmp_path, epochs=True)))))
    assert [(row["seed"], row["epoch"], row["cider"]) for row in table[:3]] == [
        ("4", "1", "4"),
        ("4", "2", "8"),
        ("5", "1", "5"),
    ]


def test_an_interrupted_trial_runs_again_and_uses_no_budget(tmp_path):
    first = Search(SPACE, tmp_path, **{"search.trials": 3})
    interrupted = [first.next_request(), first.next_request()]
    first.on_epochs(interrupted[0].training, epochs_of(interrupted[0], lambda *_: 0.5, 1))
    jobs = run_through(Search(SPACE, tmp_path, **{"search.trials": 3}))
    assert jobs[:2] == interrupted
    assert [row["state"] for row in results(tmp_path)] == ["COMPLETE"] * 3
    assert len(run_through(Search(SPACE, tmp_path, **{"search.trials": 5}))) == 2


def test_failures_count_and_the_same_one_three_times_stops_the_search(tmp_path):
    driver = Search(SPACE, tmp_path)
    for _ in range(2):
        driver.on_failure(driver.next_request().training, Failure("=no memory"))
    with pytest.raises(InputError, match=r"all failed alike.*no memory"):
        driver.on_failure(driver.next_request().training, Failure("=no memory"))
    assert [(row["state"], row["cider"]) for row in results(tmp_path)] == [("FAIL", None)] * 3
    assert ",'=no memory" in to_csv(results(tmp_path))
    with pytest.raises(InputError, match="no finished trial"):
        export(tmp_path)


def test_export_applies_the_final_block_and_then_overrides(tmp_path):
    final = {
        "architecture": {"hidden_size": 12},
        "training": {"epochs": 9, "clip_value": 0.1, "steps_per_epoch": None},
    }
    rates = {"training.output_dropout": ["none", {"rates": [0.1, 0.2]}]}
    run_through(
        Search(SPACE | {"final": final}, tmp_path, **rates),
        lambda job, *_: job.config.training.output_dropout != "none",
    )
    exported = export(tmp_path, tmp_path / "best.yaml", overrides={"training.epochs": 30})
    config = load_config(tmp_path / "best.yaml")
    assert (config.architecture.hidden_size, config.architecture.embedding_size) == (12, 8)
    assert config.training.output_dropout.rates == (0.1, 0.2)
    assert (config.training.epochs, config.training.clip_norm, config.training.steps_per_epoch) == (
        30,
        None,
        None,
    )
    assert fingerprint(load_config(config, {"architecture.hidden_size": 8})) == exported.trial.fingerprint


def test_a_grid_over_a_real_range_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"grid.*training\.dropout"):
        Search(tiny(training={"dropout": {"low": 0, "high": 0.5}}, search={"sampler": "grid"}), tmp_path)


def test_where_a_lower_score_is_better_the_lowest_ranks_first(tmp_path):
    run_through(search := Search(SPACE, tmp_path, **{"search.trials": 3}), lambda job, *_: [2, 1, 3][job.trial])
    errors = Metric("errors", higher_is_better=False, examples="words")
    assert [trial.score for trial in ranked(replace(trial, metric=errors) for trial in search.folder.trials())] == [
        1,
        2,
        3,
    ]

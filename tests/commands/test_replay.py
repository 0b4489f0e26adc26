import json

import numpy as np
import pandas as pd
import pytest

from experiments.pooled_search.made_up import KINDS, made_up
from experiments.pooled_search.tables import table_of as table_of_arrays
from nas_altcalc import InputError, replay, results
from nas_altcalc.commands.replay import Pick, Trace, compare, real_search
from nas_altcalc.routing import fingerprint
from nas_altcalc.searching import search_policy
from nas_altcalc.searching.table import read_table
from nas_altcalc.views.rows import to_csv
from tests.pretend import Search, run_through
from tests.support import run_command

SPACE = {
    "data": "demo",
    "architecture": {"channels": [1, 2, 3], "joint_lstm": [False, True]},
    "routing": {"language": ["per_channel", "circular", {"channels": ["ring", "merged"]}], "merge": ["sum", "mean"]},
    "training": {"epochs": 4},
    "search": {"baselines": [], "trials": 99},
}


def worth(job, epoch, seed):
    return int(fingerprint(job.config)[:3], 16) / 8192 + epoch / 10


def table_of(folder, score, **overrides):
    driver = Search(SPACE, folder / "run", **{"search": {"sampler": "grid", "pruner": "none", "seeds": 2}} | overrides)
    run_through(driver, score)
    (folder / "table.csv").write_text(to_csv(results(folder / "run", epochs=True)))
    return folder / "table.csv"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return table_of(tmp_path_factory.mktemp("replay"), worth)


@pytest.mark.parametrize("search", [{"seed": 3}, {"sampler": "random", "prune_after": 2}, {"prune_on": "val_loss"}])
def test_a_replay_tries_and_prunes_what_the_real_search_does(table, search, tmp_path, monkeypatch):
    overrides = {f"search.{key}": value for key, value in ({"prune_on": "cider"} | search).items()}
    driver = Search(SPACE, tmp_path, **overrides | {"search.trials": 16})
    run_through(driver, worth)
    real = [(trial.score, len(trial.epochs)) for trial in driver.policy.trials.values()]
    measured, policies = read_table(table, SPACE, overrides), []
    monkeypatch.setattr(
        "nas_altcalc.commands.replay.search_policy",
        lambda *parts: policies.append(search_policy(*parts)) or policies[0],
    )
    real_search(
        measured,
        0,
        measured.search.seed,
        Trace(np.array([np.inf])),
        trials=16,
        sampler=driver.policy.search.sampler,
    )
    assert [(trial.score, len(trial.epochs)) for trial in policies[0].trials.values()] == real
    assert (len({epochs for _, epochs in real}) > 1) == ("prune_on" not in search)  # all losses are equal


def test_with_enough_compute_and_no_noise_the_regret_is_zero(table, tmp_path):
    printed = run_command(
        "replay", table, "--trials", 24, "--repeats", 2, "-o", tmp_path / "plot.html", "--json"
    ).stdout
    result = json.loads(printed)
    ours, unpruned, tpe, _ = result["outcomes"]
    assert (result["candidates"], result["training_seconds"], unpruned["trials"], tpe["trials"]) == (19, 8, 19, 24)
    assert unpruned["regret"][0] == pytest.approx(result["blind_regret"])  # no training fits in 0.8 of one
    assert ours["regret"][-1] == unpruned["regret"][-1] == 0
    assert "random search" in (tmp_path / "plot.html").read_text()


def test_a_pick_is_judged_by_the_seeds_that_the_search_did_not_see(tmp_path):
    """Each seed ranks the models in reverse of the other, so the best on one is the worst on the other."""
    table = table_of(tmp_path, lambda job, epoch, seed: 1 + (-1) ** seed * worth(job, 0, seed))
    final = read_table(table, None, None).score[:, 0, -1]
    unpruned = replay(table, trials=19, repeats=2).outcomes[1]
    assert unpruned.regret[-1] == pytest.approx(final.max() - final.min())
    assert unpruned.at_a_third.low < 0 < unpruned.at_a_third.high  # seeds this far apart allow no claim


def test_a_further_seed_that_the_search_saw_does_not_judge_its_pick():
    table = table_of_arrays(np.array([[0], [1]]), np.array([[9.0, 9, 0], [1, 1, 1]])[..., None], np.zeros((2, 3, 1)))

    def lucky(seeds):
        return lambda table, seen, _, trace: trace.record(0, lambda: Pick(0 if seen == 0 else 1, seeds), 1)

    once, twice, *_ = compare(table, {"once": lucky(1), "twice": lucky(2)}, trials=1, repeats=3).outcomes
    # Beside the seed's mean, the first model scores 4, 4 and -0.5, and the second the opposite.
    assert once.regret[-1] == pytest.approx((1.75 + 1.75 + 4) / 3 - (1.75 - 1.75 - 4) / 3)
    assert twice.regret[-1] == pytest.approx((1.75 + 1.75 + 4) / 3 - (-0.5 - 4 - 4) / 3)


def test_the_pooled_search_leaves_a_seed_unseen_and_beats_chance():
    gains = []  # over a blind pick, in deviations of the true scores
    for seed in range(4):
        drawn = made_up(KINDS["little noise"], seed, seeds=2)
        table = table_of_arrays(drawn.points, drawn.score, drawn.loss)
        real_search(table, 0, 0, trace := Trace(np.array([np.inf])), trials=12)
        assert trace.picks()[0].seeds == 1
        gains.append(drawn.truth[trace.picks()[0].row] - drawn.truth.mean())
    assert np.mean(gains) > 1.2


def test_a_setting_of_successive_halving_is_tried_under_tpe(table):
    def ours(**search):
        overrides = {f"search.{key}": value for key, value in search.items()}
        return replay(table, trials=3, repeats=2, overrides=overrides).outcomes[0]

    assert ours(prune_factor=3) == ours(prune_factor=3, sampler="tpe") != ours()


def test_a_table_as_a_spreadsheet_saves_it(table, tmp_path):
    saved = pd.read_csv(table).to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    (tmp_path / "saved.csv").write_text(f"My table\r\n\r\n{saved.replace('True', 'TRUE')};;\r\n", encoding="utf-16")
    clean, other = (read_table(path, None, None) for path in (table, tmp_path / "saved.csv"))
    assert other.rows == clean.rows
    assert other.score == pytest.approx(clean.score)


@pytest.mark.parametrize("form", ["parquet", "xlsx", "jsonl", "cp1252"])
def test_a_table_in_another_container_or_encoding(table, tmp_path, form):
    frame, path = pd.read_csv(table).assign(remark="café"), tmp_path / f"saved.{form}"
    {
        "parquet": lambda: frame.to_parquet(path),
        "xlsx": lambda: frame.to_excel(path),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        "cp1252": lambda: frame.to_csv(path, encoding=form),
    }[form]()
    clean, other = read_table(table, None, None), read_table(path, None, None, form if form == "cp1252" else None)
    assert other.rows == clean.rows
    assert other.score == pytest.approx(clean.score)


def test_rules_whose_names_look_like_other_values(tmp_path):
    rules = {name: f"0.{n} * self" for n, name in enumerate(["007", "7", "1e3", "true", "null", "0x10"], start=1)}
    routing = {"rules": rules, "language": list(rules), "attention": {"hidden": "007", "cell": ["007", "null"]}}
    space = {"data": "demo", "routing": routing, "search": {"sampler": "grid", "pruner": "none", "seeds": 2}}
    run_through(Search(space, tmp_path / "run", **{"search.baselines": []}), worth)
    (tmp_path / "table.csv").write_text(to_csv(results(tmp_path / "run", epochs=True)))
    assert len(read_table(tmp_path / "run", None, None).rows) == 12
    assert len(read_table(tmp_path / "table.csv", space, None).rows) == 12


def test_a_baseline_outside_the_space_is_no_candidate(tmp_path):
    search = {"sampler": "grid", "pruner": "none", "seeds": 2, "baselines": ["nttud_v1"]}
    table = table_of(tmp_path, worth, search=search, **{"routing.merge": "mean"})
    assert pd.read_csv(table).fingerprint.nunique() == 12
    assert len(read_table(tmp_path / "run", None, None).rows) == len(read_table(table, None, None).rows) == 11


def test_settings_that_the_columns_lack_come_from_the_space_file(tmp_path):
    table = table_of(tmp_path, worth, **{"architecture.channels": 2})
    with pytest.raises(InputError, match="with --space"):
        replay(table)
    space = SPACE | {"architecture": SPACE["architecture"] | {"channels": 2}}
    assert replay(table, space=space, trials=2, repeats=2).candidates == 10
    assert replay(tmp_path / "run", trials=2, repeats=2) == replay(table, space=space, trials=2, repeats=2)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda lines: lines[:-1], {}, "not every trial has seed 1, epoch 4"),
        (lambda lines: lines[:9], {}, "fewer than two complete trials"),
        (lambda lines: [lines[0], *lines[1:5], *lines[9:13]], {}, "one seed"),
        (lambda lines: lines[1:], {}, "not a table with the columns"),
        (
            lambda lines: [*lines[:3], lines[3].replace(",2.0,2.0,", ",2.0,n/a,"), *lines[4:]],
            {},
            "line 4: `cpu_seconds`",
        ),
        (lambda lines: [*lines, lines[1].replace(",2.0,2.0,", ",2.0,3.0,")], {}, "an earlier row has other scores"),
        (lambda lines: [line.replace(",2.0,2.0,", ',2.0,"1,234",') for line in lines], {}, "could be 1.234 or 1234"),
        (list, {"overrides": {"training.epochs": 2}}, "cannot change in a replay"),
        (list, {"repeats": 10**9}, "at most 1,000,000"),
    ],
)
def test_mistakes_are_named(table, change, options, message, tmp_path):
    (tmp_path / "changed.csv").write_text("\n".join(change(table.read_text().splitlines())))
    with pytest.raises(InputError, match=message):
        replay(tmp_path / "changed.csv", **options)

"""A run goes on when its space changes, and pays for nothing twice."""

import pytest

from nas_altcalc import InputError, confirm, export, report, results
from nas_altcalc.runs import TrialLog, beginning
from tests.pretend import PretendExecutor, Search
from tests.support import tiny

SPACE = tiny(
    architecture={"channels": [1, 2]},
    routing={"language": ["per_channel", "from_attention"]},
    search={"pruner": "none", "trials": 50},
)
samplers = pytest.mark.parametrize("sampler", ["tpe", "pooled"])


def worth(job, epoch, seed):
    return job.config.architecture.channels + (job.config.routing.language.hidden != "per_channel") / 2 + seed / 100


@pytest.fixture
def search(tmp_path):
    """Searches on with these changes, and gives the epochs that it paid for."""
    executor = PretendExecutor(worth)

    def go_on(**changes):
        before = len(executor.paid)
        executor.run(Search(SPACE, tmp_path, **changes))
        return executor.paid[before:]

    go_on.executor = executor
    return go_on


def numbered(run):
    return {row["number"]: (row["fingerprint"], row["state"], row["cider"]) for row in results(run)}


@samplers
@pytest.mark.parametrize(
    ("change", "new"),
    [
        ({"architecture.channels": [3, 2, 1]}, 2),
        ({"training.dropout": [0.3, 0.1]}, 4),
        (
            {
                "routing.language": {
                    "hidden": ["per_channel", "from_attention"],
                    "cell": ["per_channel", "from_attention"],
                }
            },
            4,
        ),
        ({"routing.rules.half": "0.5 * self", "routing.language": ["per_channel", "from_attention", "half"]}, 2),
    ],
)
def test_an_added_choice_costs_only_its_own_candidates(change, new, sampler, search, tmp_path):
    search(**{"search.sampler": sampler})
    before = numbered(tmp_path)
    assert len(search(**change, **{"search.sampler": sampler})) == 2 * new
    after = numbered(tmp_path)
    assert before.items() <= after.items() and len(after) == 4 + new
    assert len({tuple(row["params"]) for row in results(tmp_path)}) == 1


def test_tpe_goes_on_in_a_wider_range(search, tmp_path):
    search(**{"training.dropout": {"low": 0.2, "high": 0.4}, "search.trials": 12})
    before = numbered(tmp_path)
    search(**{"training.dropout": {"low": 0.1, "high": 0.5}, "architecture.channels": [1, 2, 3], "search.trials": 15})
    assert before.items() <= numbered(tmp_path).items() and len(numbered(tmp_path)) == 15


@samplers
def test_a_removed_choice_hides_its_trials_until_it_returns(sampler, search, tmp_path, caplog):
    search(**(same := {"search.sampler": sampler}))
    before = numbered(tmp_path)
    assert export(tmp_path).config.architecture.channels == 2
    assert search(**same, **{"architecture.channels": 1}) == []
    assert "goes on with 2 of its trials. 2 that it no longer holds are hidden" in caplog.text
    assert sorted(row["cider"] for row in results(tmp_path)) == [1, 1.5]
    assert export(tmp_path).config.architecture.channels == 1
    assert search(**same) == []
    assert numbered(tmp_path) == before


def test_a_model_stays_if_another_spelling_of_it_does(search, tmp_path):
    search(**{"routing.language": ["per_channel", "merged"]})
    search(**{"routing.language": "merged"})
    assert {row["routing"][:3]: row["baseline"] for row in results(tmp_path)} == {"1ch": "up_down", "2ch": None}
    assert all(row["params"] for row in results(tmp_path))


@samplers
def test_an_added_seed_trains_only_that_seed_of_the_complete_trials(sampler, search, tmp_path):
    search.executor.score = lambda job, epoch, seed: worth(job, epoch, seed) + job.config.training.dropout
    search(
        **(
            same := {
                "search.sampler": sampler,
                "search.pruner": "asha",
                "training.dropout": [0.3, 0.1, 0.2],
                "search.trials": 10,
            }
        )
    )
    before, paid = {row["number"]: row for row in results(tmp_path)}, set(search.executor.paid)
    assert {row["state"] for row in before.values()} == {"COMPLETE", "PRUNED"}
    more = search(**same, **{"search.seeds": 2})
    assert more and not paid & set(more)
    for row in results(tmp_path):
        was = before[row["number"]]
        assert row["state"] == was["state"]
        assert row["cider"] == pytest.approx(was["cider"] + 0.005 * (row["state"] == "COMPLETE"))


@samplers
def test_an_added_baseline_runs_although_the_budget_is_spent(sampler, search, tmp_path):
    search(**(same := {"search.sampler": sampler, "search.trials": 4}))
    (mine := tmp_path / ".mine.yaml").write_text("architecture: {channels: 2}")
    assert len(search(**same, **{"search.baselines": ["up_down", "nttud_v2", str(mine)]})) == 2
    named = {row["baseline"]: row["routing"][:3] for row in results(tmp_path) if row["baseline"]}
    assert named == {"up_down": "1ch", "nttud_v2": "3ch", str(mine): "2ch"}
    assert search(**same, **{"search.baselines": []}) == []
    assert [row["baseline"] for row in results(tmp_path)] == [None] * 4


def test_a_stopped_trial_that_becomes_a_baseline_is_finished(search, tmp_path):
    search.executor.score = lambda job, *_: -job.trial
    search(**(same := {"search.pruner": "asha"}))
    (mine := tmp_path / ".mine.yaml").write_text("architecture: {channels: 2}")
    assert [epoch for _, epoch in search(**same, **{"search.baselines": [str(mine)]})] == [2]
    assert [row["state"] for row in results(tmp_path) if row["baseline"]] == ["COMPLETE"]


def test_a_verdict_on_a_hidden_winner_no_longer_decides_the_export(search, tmp_path, ray, quality):
    search()
    ray.score = lambda job: job.config.architecture.channels
    winner = confirm(tmp_path).winner.number
    search(**{"architecture.channels": 1})
    exported = export(tmp_path)
    assert (exported.confirmed, exported.trial.number != winner) == (False, True)
    assert "space has changed since" in report(tmp_path).read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"training.epochs": 5}, r"training\.epochs was 2 and is now 5"),
        ({"search.sampler": "random"}, r"search\.sampler was"),
        ({"routing.rules.half": "0.4 * self"}, r"routing\.rules\.half was"),
    ],
)
def test_another_search_is_refused_by_name_and_changes_nothing(change, message, search, tmp_path):
    search(**(rule := {"routing.rules.half": "0.5 * self"}))
    files = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    with pytest.raises(InputError, match=message):
        search(**rule | change)
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*")} == files


@pytest.mark.parametrize("step", [(beginning, "write_json"), (TrialLog, "record_locations")])
def test_a_crash_while_the_space_changes_leaves_the_old_space_or_the_new(step, search, tmp_path, monkeypatch):
    search()
    before = numbered(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(*step, lambda *_: 1 / 0)
        search(**{"architecture.channels": [1, 3]})
    of_one_channel = {number: row for number, row in before.items() if row[2] < 2}
    assert numbered(tmp_path) == (before if step[1] == "write_json" else of_one_channel)
    assert len(search(**{"architecture.channels": [1, 2, 3]})) == 4
    assert before.items() <= numbered(tmp_path).items()


def test_a_removed_seed_costs_nothing_and_leaves_the_score_to_the_others(search, tmp_path):
    search(**{"search.seeds": 2})
    assert search() == []
    assert sorted((row["state"], row["cider"], row["seeds"]) for row in results(tmp_path)) == [
        ("COMPLETE", score, 2) for score in (1, 1.5, 2, 2.5)
    ]

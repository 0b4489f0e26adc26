"""`search.time` and `search.start_from`."""

import shutil

import pytest
from typer.testing import CliRunner

from nas_altcalc import InputError, results, search
from nas_altcalc.cli import app
from nas_altcalc.commands import search as command
from nas_altcalc.runs import open_run
from nas_altcalc.searching import policy
from nas_altcalc.searching.ranking import sources_of
from nas_altcalc.space.document import to_yaml
from nas_altcalc.views.rows import to_csv
from tests.pretend import PretendExecutor, Search, run_through
from tests.support import tiny

SPACE = tiny(
    architecture={"channels": [1, 2, 3], "joint_lstm": [False, True]},
    training={"dropout": [0.1, 0.3, 0.5], "batch_size": [2, 4]},
    search={"baselines": [], "sampler": "pooled"},
)


@pytest.mark.parametrize("sampler", ["pooled", "tpe"])
def test_a_time_pauses_the_search_at_the_end_of_an_epoch_and_each_start_has_it_anew(sampler, tmp_path, monkeypatch):
    executor = PretendExecutor(lambda job, epoch, seed: job.config.training.dropout)
    monkeypatch.setattr(command, "choose_executor", lambda *_: executor)
    monkeypatch.setattr(policy, "monotonic", lambda: 60.0 * len(executor.paid))  # an epoch takes a minute
    settings = {"search.sampler": sampler, "search.pruner": "none", "training.epochs": 1 + (sampler == "pooled")}
    search(SPACE, tmp_path, time="4.5m", overrides=settings)
    assert len(executor.paid) == 5
    assert sorted(row["state"] for row in results(tmp_path))[-1] == ("WAITING" if sampler == "pooled" else "COMPLETE")
    search(SPACE, tmp_path, time="19m", overrides=settings)
    assert len(set(executor.paid)) == 24  # past the default of 20 trials, for TPE
    search(SPACE, tmp_path, time="1d", trials=len(results(tmp_path)) + 1, overrides=settings)
    assert len(executor.paid) == 24 + settings["training.epochs"]


def worth(job, epoch, seed):
    config = job.config
    return (config.architecture.channels == 2) + config.architecture.joint_lstm - config.training.dropout + 1


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """Of another space, and with scores on another scale."""
    changes = {"search.sampler": "grid", "search.trials": 18, "training.batch_size": 8, "training.epochs": 3}
    run_through(Search(SPACE, folder := tmp_path_factory.mktemp("earlier"), **changes), lambda *job: 100 * worth(*job))
    return folder


FORMS = {
    "run": None,
    "trials.csv": lambda run: to_csv(results(run)).encode(),
    "epochs.csv": lambda run: to_csv(results(run, epochs=True)).encode(),
    "spreadsheet.csv": lambda run: (
        to_csv(results(run, epochs=True))
        .replace(",", ";")
        .replace("0.", "0,")
        .replace("True", "TRUE")
        .replace("\n", "\r\n")
        .encode("utf-16")
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_earlier_results_steer_the_first_trial_and_are_not_counted(form, earlier, tmp_path):
    source, run = tmp_path / form, tmp_path / "new"
    source.write_bytes(FORMS[form](earlier)) if FORMS[form] else shutil.copytree(earlier, source)
    settings = {"search.start_from": [source], "search.trials": 3}
    first = run_through(Search(SPACE, run, **settings), worth)[0].config
    assert (first.architecture.channels, first.architecture.joint_lstm) == (2, True)
    rows = results(run)
    assert len(rows) == 3 and all(row["estimate"] < 4 for row in rows)

    source.rename(tmp_path / "gone")
    assert results(run.rename(moved := tmp_path / "moved")) == rows
    assert run_through(Search(SPACE, moved, **settings | {"search.trials": 4}), worth)
    assert len(sources_of(open_run(moved))) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        ("model,bleu\na,1\n", "not a table with the columns score"),
        ("training.dropout,cider,better\n0.1,good,higher\n", "line 2: the score is `good`"),
        ("training.dropout,error_rate,state\n0.1,1,done\n", "line 2: `state` is `DONE`"),
        ("routing.merge,training.dropout,error_rate\nsum,0.1,1\nmean,0.1,2\n", "nothing to learn"),
        ("training.dropout,cider\n0.1,1\n0.2,2\n", "does not say which way `cider` is better"),
        ("training.dropout,score,better\n0.1,1,higher\n0.2,2,lower\n", "`higher` or `lower` in all"),
        ("training.dropout,cider,metric\n0.1,1,accuracy\n", "has no column `accuracy`"),
    ],
)
def test_a_source_that_teaches_nothing_is_refused_before_a_run_begins(content, message, tmp_path):
    if content:
        (tmp_path / "table.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        Search(SPACE, tmp_path / "run", **{"search.start_from": tmp_path / "table.csv"})
    assert not (tmp_path / "run" / "run.json").exists()


def test_a_time_too_short_for_any_trial_is_no_mistake(tmp_path, monkeypatch):
    executor = PretendExecutor()
    monkeypatch.setattr(command, "choose_executor", lambda *_: executor)
    monkeypatch.setattr(policy, "monotonic", lambda: 60.0 * len(executor.paid))
    (tmp_path / "space.yaml").write_text(to_yaml(SPACE))
    done = CliRunner().invoke(
        app, ["search", str(tmp_path / "space.yaml"), "-o", str(tmp_path / "run"), "--time", "1s"]
    )
    assert (done.exit_code, len(executor.paid)) == (0, 1)
    assert "The time of 1s is over" in done.stderr and "No trial has finished yet" in done.stderr

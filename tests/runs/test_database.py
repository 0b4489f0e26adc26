import json
import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import optuna
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from nas_altcalc import InputError, export, results, search
from nas_altcalc.commands import search as command
from nas_altcalc.runs.study import open_database, public_url
from nas_altcalc.searching.pooled.estimates import Estimate
from nas_altcalc.space.overlay import overlay
from tests.pretend import run_through
from tests.support import tiny

SPACE = tiny(training={"dropout": {"low": 0, "high": 0.5}}, search={"trials": 5, "sampler": "tpe"})


def own_figures(rows):
    """Later trials change the estimates, and with them the order."""
    own = [{key: value for key, value in row.items() if key not in Estimate._fields} for row in rows]
    return sorted(own, key=lambda row: row["number"])


@pytest.fixture
def searched(monkeypatch):
    def run(url, folder, drive=run_through, space=SPACE, **options):
        monkeypatch.setattr(command, "choose_executor", lambda *_: SimpleNamespace(run=drive))
        return own_figures(results(search(space, folder, overrides={"search.storage": url}, **options)))

    return run


@pytest.mark.parametrize("url", ["postgresql://me:s3cret@host/db", "postgresql://me@host/db?password=s3cret"])
def test_the_public_url_has_no_password(url):
    assert public_url(url) == "postgresql://me@host/db"


@pytest.mark.parametrize("url", ["me:s3cret at host", "postgresql://me:a@s3cret@host/db", "postgresql://me:s3cret/db"])
def test_a_malformed_url_is_not_repeated(url):
    with pytest.raises(InputError, match="not a database URL") as refusal:
        public_url(url)
    assert "s3cret" not in str(refusal.value)


def figures(trials):
    return [(t.number, t.state, t.values, t.params, t.intermediate_values, t.user_attrs) for t in trials]


def studies(url):
    names = optuna.get_all_study_names(url)
    return sorted((figures(optuna.load_study(study_name=name, storage=url).trials) for name in names), key=len)


def in_folder(run):
    storage = JournalStorage(JournalFileBackend(str(run / "study.journal")))
    return figures(optuna.load_study(study_name=None, storage=storage).trials)


def test_the_database_follows_the_search_and_a_changed_space(searched, tmp_path):
    url, run, seen = f"sqlite:///{tmp_path}/a.db", tmp_path / "run", []

    def watched(loop):
        run_through(loop)
        seen.append(studies(url) == [in_folder(run)])

    searched(None, run, space=tiny(architecture={"channels": [1, 2]}), trials=1)
    for channels in ([1, 2], [3, 1]):
        searched(url, run, watched, space=tiny(architecture={"channels": channels}))
    assert seen == [True, True]


@pytest.mark.parametrize("dropout", [0.5, 0.6])
def test_a_copy_is_its_own_run(searched, tmp_path, dropout):
    url, run, copy = f"sqlite:///{tmp_path}/a.db", tmp_path / "run", tmp_path / "copy"
    first = searched(url, run, trials=2)
    shutil.copytree(run, copy)
    assert len(searched(url, copy, space=overlay(SPACE, {"training": {"dropout": {"low": 0, "high": dropout}}}))) == 5
    assert own_figures(results(run)) == first
    assert studies(url) == [in_folder(run), in_folder(copy)]


def test_reading_a_run_opens_no_database(searched, tmp_path):
    first = searched(f"sqlite:///{tmp_path}/a.db", tmp_path / "run", trials=2)
    (tmp_path / "a.db").unlink()
    assert own_figures(results(tmp_path / "run")) == first
    assert not (tmp_path / "a.db").exists()


def test_a_study_that_only_the_database_holds_moves_into_the_folder(searched, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/format-2-run", tmp_path / "stored")
    url, run, space = f"sqlite:///{tmp_path}/a.db", folder / "run", folder / "space.yaml"
    expected = [(row["number"], row["cider"]) for row in own_figures(results(run))]
    record = json.loads((run / "run.json").read_text())
    record["space"]["search"]["storage"] = url
    (run / "run.json").write_text(json.dumps(record))
    journal = JournalStorage(JournalFileBackend(str(run / "study.journal")))
    optuna.copy_study(from_study_name=record["study"], from_storage=journal, to_storage=url)
    (run / "study.journal").unlink()
    (then,) = studies(url)
    for use in (results, partial(searched, f"sqlite:///{tmp_path}/b.db", space=space)):
        with pytest.raises(InputError, match="has no copy of them"):
            use(run)
    assert [(row["number"], row["cider"]) for row in searched(url, run, space=space)[:5]] == expected
    assert then in studies(url) and in_folder(run) in studies(url)


def test_the_database_keeps_its_study_while_the_run_only_grows(searched, tmp_path):
    url, run = f"sqlite:///{tmp_path}/a.db", tmp_path / "run"
    searched(url, run, trials=2)
    optuna.load_study(study_name=None, storage=url).set_user_attr("mine", 1)
    searched(url, run)
    assert optuna.load_study(study_name=None, storage=url).user_attrs == {"mine": 1}
    assert studies(url) == [in_folder(run)] and len(in_folder(run)) == 5


def test_the_journal_shows_the_ledgers_trials_and_is_written_anew_if_damaged(searched, tmp_path):
    rows = searched(None, tmp_path, partial(run_through, score=lambda job, epoch, seed: epoch - job.trial / 10))
    then = in_folder(tmp_path)
    assert [(number, state.name, values, params) for number, state, values, params, *_ in then] == [
        (row["number"], row["state"], [row["cider"]], row["params"]) for row in rows
    ]
    (tmp_path / "study.journal").write_text("?")
    assert own_figures(results(tmp_path)) == searched(None, tmp_path) == rows
    assert in_folder(tmp_path) == then


def test_a_journal_with_notes_from_optunas_tools_is_kept(searched, tmp_path):
    def study_in(name):
        return optuna.load_study(study_name=None, storage=JournalStorage(JournalFileBackend(str(tmp_path / name))))

    for _ in range(2):
        searched(None, tmp_path, trials=2)
    assert not list(tmp_path.glob("study.earlier-*"))
    for number in (1, 2):
        study_in("study.journal").set_user_attr("note", number)
        searched(None, tmp_path, trials=2 + number)
    assert [study_in(f"study.earlier-{number}.journal").user_attrs for number in (1, 2)] == [{"note": 1}, {"note": 2}]
    assert len(study_in("study.journal").trials) == 4


@pytest.mark.slow
def test_a_search_goes_on_through_an_outage_of_postgresql(searched, postgres, tmp_path, caplog):
    run = tmp_path / "run"
    with pytest.raises(InputError, match="password authentication failed") as refusal:
        searched(postgres.url.replace("s3cret", "s3cret-not"), run)
    assert "s3cret" not in str(refusal.value)
    assert not run.exists()
    searched(postgres.url, run, trials=2)

    def without_the_server(loop):
        postgres.stop()
        run_through(loop)
        postgres.start()

    rows = searched(postgres.url, run, without_the_server)
    assert "lags behind until the end of the search" in caplog.text
    assert searched(None, tmp_path / "journal") == rows
    assert studies(open_database(postgres.url)) == [in_folder(run)]
    files = "".join(path.read_text() for path in run.iterdir() if path.is_file())
    assert "s3cret" not in export(run).yaml + files + caplog.text

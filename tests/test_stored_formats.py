"""What users stored with a release opens whole in every later one. The files in `stored/` are never rewritten."""

import json
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch

import nas_altcalc
from nas_altcalc.executors.in_process import InProcessExecutor
from nas_altcalc.routing import fingerprint
from nas_altcalc.runs import beginning, open_run
from nas_altcalc.searching.pooled.estimates import Estimate
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.tasks import open_task
from nas_altcalc.tasks.captioning.store import open_dataset
from nas_altcalc.training.trainer import Trainer
from tests.pretend import Search, run_through

STORED = Path(__file__).parent / "stored" / "format-1"
THEN = json.loads((STORED / "expected.json").read_text())


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


def test_the_data_file():
    dataset = open_dataset(STORED / "data.h5")
    split = dataset.split("test")
    features, mask = split.features([0, 1])
    assert (dataset.digest, dataset.sizes) == (THEN["data"]["digest"], {"train": 4, "val": 2, "test": 2})
    assert (split.ids, split.references[0]) == (["6.jpg", "7.jpg"], ["A dog runs.", "A café, 6."])
    assert dataset.vocabulary.decode(split.captions([0], 16)[0, 0]) == "a dog runs"
    assert mask.tolist() == [[True, False], [True, True]]
    assert features[mask].tolist() == [[6, 6, 6], [7, 7, 7], [7, 7, 7]]


def test_the_training_config():
    config = nas_altcalc.load_config(STORED / "config.yaml")
    assert fingerprint(config) == THEN["fingerprint"]
    assert (config.training.schedule, config.training.learning_rate) == ("step", 0.05)


def test_the_model_folder_scores_the_same_and_trains_on(stored):
    scores = nas_altcalc.evaluate(stored / "model", split="val", beam=1, metrics="cider")
    assert scores["CIDEr"] == pytest.approx(THEN["cider"], rel=1e-2)
    assert scores["CIDEr"] > 0.1
    epochs = nas_altcalc.train(stored / "config.yaml", stored / "model", overrides={"training.epochs": 3}).epochs
    assert [epoch.val_loss for epoch in epochs[:2]] == THEN["val_losses"]
    assert len(epochs) == 3


def has_the_stored_findings(run):
    """The words are made anew from these."""
    (then,) = (look["verdict"] for look in json.loads((run / "confirm/looks.json").read_text())["looks"])
    now = nas_altcalc.confirm(run)
    assert nas_altcalc.export(run).lines[0] == now.lines[0]
    assert nas_altcalc.export(run).name == now.recommended.name
    return (now.verdict, [(row.name, row.verdict, list(row.interval), row.scores) for row in now.comparisons]) == (
        then["verdict"],
        [(row["name"], row["verdict"], row["interval"], row["scores"]) for row in then["comparisons"]],
    )


def test_the_run_folder_is_read_with_its_verdict(stored):
    rows = nas_altcalc.results(stored / "run")
    assert [{key: row[key] for key in then} for row, then in zip(rows, THEN["results"], strict=True)] == THEN["results"]
    exported = nas_altcalc.export(stored / "run")
    assert (exported.confirmed, exported.trial.number) == (True, THEN["winner"])
    assert has_the_stored_findings(stored / "run")
    assert exported.trial.routing in nas_altcalc.report(stored / "run", stored / "report.html").read_text()


def test_the_run_folder_resumes_without_repeating_a_candidate(stored):
    jobs = run_through(Search(stored / "space.yaml", stored / "run", **{"search.trials": 9}))
    assert [job.trial for job in jobs] == [2]
    assert len({row["fingerprint"] for row in nas_altcalc.results(stored / "run")}) == 3


def test_the_data_file_and_the_model_folder_with_boxes(tmp_path):
    folder = STORED.with_name("format-1-boxes")
    then = json.loads((folder / "expected.json").read_text())
    scores = nas_altcalc.evaluate(folder / "model", data=folder / "data.h5", constrain="novel", out=tmp_path / "r.json")
    assert json.loads((tmp_path / "r.json").read_text()) == then["results"]
    assert (scores["F1_zebra"], fingerprint(nas_altcalc.load_config(folder / "model" / "config.yaml"))) == (
        1,
        then["fingerprint"],
    )


def test_the_data_file_and_the_model_folder_with_a_tokeniser(tmp_path):
    folder = STORED.with_name("format-2-characters")
    scores = nas_altcalc.evaluate(folder / "model", out=tmp_path / "r.json")
    assert json.loads((tmp_path / "r.json").read_bytes()) == [
        {"image_id": "5.jpg", "caption": "小狗在跑"},
        {"image_id": "6.jpg", "caption": "红车停于路上"},
    ]
    assert (scores["CIDEr"], scores["tokenizer"]) == (pytest.approx(10), "characters")
    assert nas_altcalc.score({4: "小狗在跑", 5: "红车停于路上"}, folder / "data.h5", split="test") == scores  # by imgid


def test_the_data_file_and_the_model_folder_of_a_sequence_task(caplog):
    folder = STORED.with_name("format-3-pairs")
    assert nas_altcalc.evaluate(folder / "model") == {"word_error_rate": 0.5, "symbol_error_rate": 0.25}
    assert nas_altcalc.predict(folder / "model", ["été", "한"]) == ["e t e", "h a̠ n"]
    assert "has changed" not in caplog.text and "was trained on 2 of the 2" in caplog.text


INTERRUPTED = STORED.with_name("format-1-interrupted")
UNBROKEN = json.loads((INTERRUPTED / "expected.json").read_text())  # what the release gave without an interruption
IN_PROCESS = {"resources.executor": "in_process"}


@pytest.fixture
def interrupted(tmp_path):
    return shutil.copytree(INTERRUPTED, tmp_path / "stored")


@pytest.fixture
def trained(monkeypatch):
    """The seed and the number of each epoch that is trained."""
    epochs, run_epoch = [], Trainer.run_epoch

    def recorded(trainer, *arguments):
        epochs.append((trainer.config.training.seed, len(trainer.history) + 1))
        return run_epoch(trainer, *arguments)

    monkeypatch.setattr(Trainer, "run_epoch", recorded)
    return epochs


@pytest.fixture
def former_masks(monkeypatch):
    """The unbroken trainings drew their dropout masks from torch's generator, 16 bits for each element."""

    def draws(key, shape, places):
        words = torch.empty(-(-shape.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        return words.view(torch.int16)[: shape.numel()].view(shape).int() * 2**16 + 2**15

    monkeypatch.setattr("nas_altcalc.nn.dropout._draws", draws)


def test_a_half_trained_model_ends_as_it_would_have(former_masks, interrupted, trained):
    epochs = nas_altcalc.train(interrupted / "config.yaml", interrupted / "model").epochs
    assert [epoch.val_loss for epoch in epochs] == pytest.approx(UNBROKEN["model"], rel=1e-5)
    assert trained == [(7, 2), (7, 3)]


@pytest.mark.parametrize("change", [{}, {"training.dropout": [0.3, 0.1], "search.trials": 2}])
def test_a_half_done_search_ends_as_it_would_have(former_masks, change, interrupted, trained):
    run = interrupted / "run"
    before = len(nas_altcalc.results(run, epochs=True))
    nas_altcalc.search(nas_altcalc.load_space(interrupted / "space.yaml"), run, overrides=IN_PROCESS | change)
    rows = nas_altcalc.results(run, epochs=True)
    now = sorted([row[key] for key in ("number", "fingerprint", "seed", "epoch", "val_loss")] for row in rows)
    then = UNBROKEN["epochs"][: 6 * change.get("search.trials", 3)]
    assert [row[:4] for row in now] == [row[:4] for row in then]
    assert [row[4] for row in now] == pytest.approx([row[4] for row in then], rel=1e-5)
    assert 6 < before == len(then) - len(trained)
    opened = open_run(run)
    assert (opened.space.search.sampler, Ranking(opened).by_estimate) == ("tpe", False)


def test_a_half_done_confirmation_keeps_its_seeds_and_its_trainings(interrupted, trained, monkeypatch):
    def in_process(run, task, *_):
        return InProcessExecutor(task, run.checkpoints, run.space.resources)

    monkeypatch.setattr("nas_altcalc.commands.judging.choose_executor", in_process)
    verdict = nas_altcalc.confirm(interrupted / "run", seeds=3, tuning=0)
    assert verdict.winner.seeds == UNBROKEN["seeds"]["trial 0"]
    assert verdict.comparisons[0].seeds == UNBROKEN["seeds"]["up_down"]
    first, second, half_done = UNBROKEN["seeds"]["trial 0"]
    assert not {(first, 1), (second, 1), (half_done, 1)} & set(trained) and (half_done, 3) in trained


def test_tpe_starts_from_the_same_random_trials(tmp_path):
    run_through(Search(UNBROKEN["tpe"]["space"], tmp_path, **{"search.trials": 10}))
    rows = sorted(nas_altcalc.results(tmp_path), key=lambda row: row["number"])
    assert [row["fingerprint"] for row in rows] == [model for model, _ in UNBROKEN["tpe"]["trials"][:10]]


def test_a_run_folder_of_format_2_with_hidden_trials_a_source_and_a_baseline_of_its_own(tmp_path, trained):
    folder = shutil.copytree(STORED.with_name("format-2-run"), tmp_path / "stored")
    run, then = folder / "run", json.loads((folder / "expected.json").read_text())
    rows = {row["number"]: row for row in nas_altcalc.results(run)}
    assert rows.keys() == {row["number"] for row in then["results"]}
    for was in then["results"]:
        row = rows[was["number"]]
        assert all(row[key] == was[key] for key in was.keys() - Estimate._fields)
        assert was["low"] < row["estimate"] < was["high"]
    assert has_the_stored_findings(run)
    assert nas_altcalc.export(run).trial.number == then["winner"]
    nas_altcalc.search(folder / "space.yaml", run, overrides={"architecture.channels": [1, 2, 3]})
    assert (len(nas_altcalc.results(run)), trained) == (7, [])


def test_a_fair_run_of_format_3_with_its_verdict_and_a_transformer(tmp_path, trained):
    folder = shutil.copytree(STORED.with_name("format-3-run"), tmp_path / "stored")
    run, then = folder / "run", json.loads((folder / "expected.json").read_text())
    rows = sorted(nas_altcalc.results(run), key=lambda row: row["number"])
    assert [{key: row[key] for key in was} for row, was in zip(rows, then["results"], strict=True)] == then["results"]
    assert has_the_stored_findings(run)
    assert nas_altcalc.describe(nas_altcalc.export(run, trial=3).config).fingerprint == then["exported"]
    nas_altcalc.search(run / "searched.yaml", run)
    assert trained == []
    assert nas_altcalc.evaluate(folder / "model", metrics="cider")["CIDEr"] == pytest.approx(then["cider"])


def test_a_run_of_format_4_with_tuned_decay_and_its_exported_config(tmp_path, trained):
    folder = shutil.copytree(STORED.with_name("format-4-run"), tmp_path / "stored")
    run, then = folder / "run", json.loads((folder / "expected.json").read_text())
    rows = sorted(nas_altcalc.results(run), key=lambda row: row["number"])
    assert [{key: row[key] for key in was} for row, was in zip(rows, then["results"], strict=True)] == then["results"]
    assert has_the_stored_findings(run)
    assert "weight decay 0.1 for up_down." in " ".join(nas_altcalc.confirm(run).notes)
    assert nas_altcalc.describe(folder / "config.yaml").fingerprint == then["exported"]
    assert all(
        epoch.started < epoch.ended for history in open_run(run).ledger.histories().values() for epoch in history
    )
    nas_altcalc.search(run / "searched.yaml", run)
    assert trained == []


def test_a_run_of_format_5_with_a_hidden_trial(tmp_path, trained):
    folder = shutil.copytree(STORED.with_name("format-5-run"), tmp_path / "stored")
    run, then = folder / "run", json.loads((folder / "expected.json").read_text())
    rows = sorted(nas_altcalc.results(run), key=lambda row: row["number"])
    assert [{key: row[key] for key in was} for row, was in zip(rows, then["results"], strict=True)] == then["results"]
    assert has_the_stored_findings(run)
    assert nas_altcalc.describe(nas_altcalc.export(run).config).fingerprint == then["exported"]
    nas_altcalc.search(folder / "space.yaml", run, overrides={"architecture.channels": [1, 2, 3], "search.trials": 5})
    assert (sorted(row["number"] for row in nas_altcalc.results(run)), trained) == ([0, 1, 2, 3, 4], [])


EARLIER_RUNS = ["format-1", "format-1-interrupted", "format-2-run", "format-3-run", "format-4-run"]


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def everything_in(path):
    run = open_run(path)
    trials = [(trial.number, trial.state, trial.candidate.config, trial.params, trial.model) for trial in run.trials()]
    ledger = run.ledger.histories(), run.ledger.tests
    # As text, since format 1 did not record all of an epoch's fields, and NaN equals nothing.
    return trials, [repr(sorted(part.items())) for part in ledger], run.checkpoints.trainings(), run.recipe


@pytest.mark.parametrize("name", EARLIER_RUNS)
def test_reading_an_earlier_run_changes_no_file(name, tmp_path):
    run = shutil.copytree(STORED.with_name(name), tmp_path / "stored") / "run"
    before = files_in(run)
    assert nas_altcalc.results(run) and nas_altcalc.results(run, epochs=True) and everything_in(run)
    assert files_in(run) == before


@pytest.mark.parametrize("name", EARLIER_RUNS)
def test_an_upgrade_keeps_everything_even_if_it_is_interrupted(name, tmp_path, monkeypatch):
    run = shutil.copytree(STORED.with_name(name), tmp_path / "stored") / "run"
    before, opened = everything_in(run), open_run(run)
    start = partial(beginning.begin_run, run, opened.space, open_task("demo"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(beginning, "write_json", lambda *_: 1 / 0)
        start()
    assert everything_in(run) == before
    start()
    for file in [run / "study.journal", *run.glob("confirm/trainings/*")]:
        file.unlink()
    assert json.loads((run / "run.json").read_text())["format_version"] == 5
    assert everything_in(run) == before

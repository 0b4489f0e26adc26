"""What can go wrong around a search and needs no Ray to be shown."""

import os
import resource
import signal
import socket
from contextlib import contextmanager

import psutil
import pytest
import torch

from nas_altcalc import InputError, export, load_config, results, search
from nas_altcalc.commands import search as command
from nas_altcalc.commands.search import tidy
from nas_altcalc.executors.job import Group, Runner
from nas_altcalc.executors.ray.access import Access
from nas_altcalc.executors.ray.joining import cluster_address
from nas_altcalc.executors.signals import exiting_on_termination, uninterrupted
from nas_altcalc.runs import Candidate, Request, open_run
from nas_altcalc.runs.folder import CheckpointStore
from nas_altcalc.runs.ledger import Details, Journal
from nas_altcalc.runs.loop import Failure
from nas_altcalc.tasks import open_task
from tests.pretend import PretendExecutor, Search, epochs_of, pretend_checkpoint, run_through, small_data
from tests.support import tiny

SPACE = tiny(training={"dropout": {"low": 0, "high": 0.5}}, search={"sampler": "tpe", "trials": 8, "pruner": "none"})


@contextmanager
def files_limited_to(size):
    """As on a full disk, the write that crosses the limit is cut short and then fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def states(run):
    return [row["state"] for row in results(run)]


def test_a_full_disk_stops_the_search_and_loses_no_finished_trial(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "choose_executor", lambda *_: PretendExecutor())
    finished = results(search(SPACE, tmp_path, trials=3), epochs=True)
    journal = tmp_path / "ledger.jsonl"
    with files_limited_to(journal.stat().st_size + 1500), pytest.raises(InputError, match="Cannot write to"):
        search(SPACE, tmp_path)
    assert all(row in results(tmp_path, epochs=True) for row in finished)
    assert states(search(SPACE, tmp_path)) == ["COMPLETE"] * 8
    assert all(row in results(tmp_path, epochs=True) for row in finished)


@pytest.mark.parametrize("sampler", ["random", "pooled"])
def test_a_ledger_cut_at_any_line_or_within_it_resumes(sampler, tmp_path):
    settings = {"search.trials": 3, "search.pruner": "asha", "search.sampler": sampler}
    run_through(Search(SPACE, tmp_path, **settings), falling)
    expected, ledger = results(tmp_path), Journal(tmp_path / "ledger.jsonl")
    assert ("PRUNED" in states(tmp_path)) == (sampler == "random")
    lines = ledger.path.read_bytes().splitlines(keepends=True)
    for count, line in enumerate(lines):
        torn = [b"", line[:-1], line[:20], b"\0" * 20 + line[20:]][count % 4]
        ledger.path.write_bytes(b"".join(lines[:count]) + torn)
        ledger.length_file.unlink()  # a crash would have left it no further than the cut
        run_through(Search(SPACE, tmp_path, **settings), falling)
        assert results(tmp_path) == expected


def falling(job, epoch, seed):
    return epoch + 1 / (job.trial + 1)


@pytest.mark.parametrize("spoil", [b"?", 0, 2], ids=["no JSON", "no first line of a trial", "no first epoch"])
def test_a_ledger_damaged_in_the_middle_is_named_and_nothing_is_written(spoil, tmp_path):
    run_through(Search(SPACE, tmp_path))
    ledger, record = tmp_path / "ledger.jsonl", (tmp_path / "run.json").read_bytes()
    lines = ledger.read_bytes().splitlines(keepends=True)
    if isinstance(spoil, int):
        del lines[spoil]
    else:
        lines.insert(0, spoil)
    ledger.write_bytes(b"".join(lines))
    (tmp_path / ".ledger.jsonl.length").unlink()
    for use in (results, lambda run: Search(SPACE, run)):
        with pytest.raises(InputError, match=r"ledger\.jsonl is damaged"):
            use(tmp_path)
    assert (tmp_path / "run.json").read_bytes() == record


@pytest.mark.parametrize("kept", [0, 3, -1])
def test_a_ledger_that_has_lost_lines_is_refused_until_that_is_accepted(kept, tmp_path):
    settings = {"search.trials": 2, "search.sampler": "random", "search.seeds": 2}
    run_through(Search(SPACE, tmp_path, **settings))
    expected, ledger = results(tmp_path), Journal(tmp_path / "ledger.jsonl")
    ledger.path.write_bytes(b"".join(ledger.path.read_bytes().splitlines(keepends=True)[:kept]))
    for use in (results, lambda run: Search(SPACE, run, **settings)):
        with pytest.raises(InputError, match=r"ledger\.jsonl has lost its later lines"):
            use(tmp_path)
    ledger.length_file.unlink()
    run_through(Search(SPACE, tmp_path, **settings))
    assert results(tmp_path) == expected


def test_a_reader_skips_a_torn_line_and_changes_no_file(tmp_path):
    run_through(Search(SPACE, tmp_path))
    expected = results(tmp_path)
    with (tmp_path / "ledger.jsonl").open("ab") as file:
        file.write(b"\0" * 20 + b"\n")
    (tmp_path / ".ledger.jsonl.lock").unlink(missing_ok=True)
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert results(tmp_path) == expected
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_other_data_is_refused_on_a_resume_and_on_a_node_but_moved_data_is_not(tmp_path):
    data = small_data(tmp_path / "data.h5")
    Search(SPACE | {"data": str(data)}, tmp_path / "run")
    moved = data.rename(tmp_path / "moved.h5")
    assert Search(SPACE | {"data": str(moved)}, tmp_path / "run").next_request().config.data == str(moved)

    access = Access.to(open_task(moved), open_run(tmp_path / "run").checkpoints)
    small_data(tmp_path / "other.h5", seed=1).replace(moved)
    with pytest.raises(InputError, match=r"moved\.h5 is not the data that was searched"):
        Search(SPACE | {"data": str(moved)}, tmp_path / "run")
    with pytest.raises(InputError, match="holds other data"):
        access.open_data()


def fail_until_stopped(driver):
    jobs = []
    with pytest.raises(InputError, match="failed alike"):
        while job := driver.next_request():
            jobs.append(job)
            driver.on_failure(
                job.training, Failure(f"Tried to allocate {job.trial}.5 {'MiB' if job.trial else 'GiB'}.")
            )
    return jobs


def test_after_a_false_start_a_fixed_machine_tries_the_same_candidates_again(tmp_path):
    failed = fail_until_stopped(Search(SPACE, tmp_path))
    jobs = run_through(Search(SPACE, tmp_path))
    assert [job.config for job in jobs[:3]] == [job.config for job in failed]
    assert states(tmp_path) == ["COMPLETE"] * 8
    assert export(tmp_path).trial.baseline == "up_down"


def test_candidates_that_fail_a_second_time_do_not_bar_the_others(tmp_path):
    fail_until_stopped(Search(SPACE, tmp_path))
    driver = Search(SPACE, tmp_path)
    for _ in range(3):
        driver.on_failure(driver.next_request().training, Failure("NaN"))
    run_through(driver)
    assert states(tmp_path) == ["COMPLETE"] * 5 + ["FAIL"] * 3
    assert run_through(Search(SPACE, tmp_path)) == []


def test_quick_failures_do_not_stop_a_trial_that_is_doing_well(tmp_path):
    driver = Search(SPACE, tmp_path)
    healthy = driver.next_request()
    driver.on_epochs(healthy.training, epochs_of(healthy, lambda *_: 0.5, 1))
    for _ in range(3):
        driver.on_failure(driver.next_request().training, Failure("NaN"))
    assert states(tmp_path) == ["RUNNING"] + ["FAIL"] * 3


def test_only_unfinished_checkpoints_and_the_best_weights_stay(tmp_path):
    driver = Search(SPACE, tmp_path)
    (run := open_run(tmp_path)).checkpoints.folder.mkdir()
    for score in (0.1, 0.5, 0.9, 0.2, 0.7, 0.6, None):
        job = driver.next_request()
        pretend_checkpoint(run.checkpoints, job, job.until)
        if score:
            driver.on_epochs(job.training, epochs_of(job, lambda *_, score=score: score, 2))
        tidy(run, run.trials(), spare=2)
    assert [number for number in range(7) if run.weights(number).exists()] == list(range(6))
    tidy(run, run.trials())
    best = [row["number"] for row in results(tmp_path) if not row["baseline"]][:3]
    assert {number for number in range(7) if run.weights(number).exists()} == {0, *best}
    assert run.checkpoints.trainings() == {job.training}


class TestRunner:
    @pytest.fixture(autouse=True)
    def _store(self, tmp_path):
        self.store = CheckpointStore(tmp_path, open_task("demo").digest)

    def runner(self):
        return Runner(open_task("demo"), torch.device("cpu"), self.store, Details("node", 0, "", []))

    def step(self, until, runner=None):
        request = Request(Candidate.of(load_config(tiny())), 0, until)
        [[(epochs, details)]] = (runner or self.runner()).run_epoch([Group([request], 1)])
        self.checkpoint, self.samples = self.store.path(request.training), details.samples
        return epochs

    def test_an_epoch_that_was_saved_and_never_reported_is_not_trained_again(self):
        first, samples = self.step(1), self.samples
        assert (self.step(1), self.samples) == (first, samples)
        assert self.step(2)[:-1] == first

    def test_a_damaged_checkpoint_is_trained_again(self, caplog):
        [first] = self.step(1)
        os.truncate(self.checkpoint, 100)
        [again] = self.step(2)
        assert again.val_loss == first.val_loss
        assert "starts from scratch" in caplog.text

    def test_a_checkpoint_beyond_the_request_gives_no_later_epoch(self):
        self.step(2), self.step(2)
        assert len(self.step(1)) == 1

    def test_a_full_disk_costs_the_files_and_not_the_scores(self, caplog):
        runner = self.runner()
        with files_limited_to(100):
            self.step(2, runner)
            assert len(self.step(2, runner)) == 2
        assert "Cannot save" in caplog.text
        assert not list(self.checkpoint.parent.iterdir())


def test_a_signal_waits_for_the_study_to_be_written():
    written = []
    with pytest.raises(SystemExit) as leaving, exiting_on_termination(), uninterrupted():
        psutil.Process().send_signal(signal.SIGTERM)
        written.append(True)
    assert (written, leaving.value.code) == ([True], 143)


def test_an_address_that_cannot_work_is_refused_at_once(monkeypatch):
    with socket.socket() as silent:  # bound, and not listening
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("RAY_ADDRESS", address)
        for given, message in [
            (None, f"No Ray cluster answers at {address}"),
            (f"ray://{address}", "ray job submit"),
            ("127.0.0.1", "HOST:PORT"),
            ("127.0.0.1:port", "HOST:PORT"),
        ]:
            with pytest.raises(InputError, match=message):
                cluster_address(given)
    assert cluster_address("local") is None


def test_a_run_folder_that_ray_would_delete_is_refused(tmp_path):
    with pytest.raises(InputError, match="absolute path on shared storage"):
        search(SPACE, tmp_path / "runtime_resources" / "working_dir_files" / "_ray_pkg_0" / "run")

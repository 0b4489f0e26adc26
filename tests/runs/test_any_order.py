"""Whatever befalls a run folder, in any order, it ends in the results of an undisturbed run or in a refusal."""

import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from random import Random

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from nas_altcalc import InputError, confirm, results, search
from nas_altcalc.routing import fingerprint
from tests.pretend_runs import PretendRay, pretend_predictions
from tests.support import tiny

LANGUAGES = (("per_channel", "from_attention"), ("per_channel", "from_attention", "merged"))
FILES = ["run.json", "ledger.jsonl", "study.journal", "confirm/looks.json", "checkpoints/*", ".*.length", "*.yaml"]
STOPS = st.none() | st.integers(0, 8)  # trainings before Ctrl-C


def space(languages):
    search = {"sampler": "grid", "pruner": "none"}
    return tiny(architecture={"channels": [1, 2]}, routing={"language": list(languages)}, search=search)


def merit(config):
    return Random(fingerprint(config)).uniform(0.2, 0.8)


def scores_of(run):
    return {row["fingerprint"]: row["cider"] for row in results(run) if row["state"] == "COMPLETE"}


def outcome_of(verdict):
    return [(model.fingerprint, model.seeds, model.scores) for model in (verdict.winner, *verdict.comparisons)]


def test_a_run_ends_as_if_undisturbed_or_is_refused(tmp_path, monkeypatch):
    ray = PretendRay(lambda job: merit(job.config))
    for command in ("search", "judging"):
        monkeypatch.setattr(f"nas_altcalc.commands.{command}.choose_executor", lambda run, *_: ray.on(run))
    monkeypatch.setattr("nas_altcalc.verdict.scores.predict_from", pretend_predictions(merit))
    reached = set()

    def stopping(after, command, *arguments, **options):
        ray.jobs, ray.interrupt_after = [], after
        with suppress(KeyboardInterrupt):
            return command(*arguments, **options)

    @cache
    def undisturbed(languages):
        run = stopping(None, search, space(languages), tempfile.mkdtemp(dir=tmp_path))
        return scores_of(run), outcome_of(confirm(run, seeds=3, finalists=1))

    class Folder(RuleBasedStateMachine):
        @initialize(stop=STOPS)
        def begin(self, stop):
            self.run, self.languages, self.backup = Path(tempfile.mkdtemp(dir=tmp_path)), LANGUAGES[0], None
            self.search(stop)

        def attempt(self, stop, command, *arguments, **options):
            """Only a folder that was cut may be refused. Its backup then takes its place, as the message advises."""
            try:
                return stopping(stop, command, *arguments, **options)
            except InputError:
                assert self.backup
                reached.add("refusal")
                (self.run, self.languages), self.backup = self.backup, None

        @rule(stop=STOPS)
        def search(self, stop):
            if self.attempt(stop, search, space(self.languages), self.run):
                assert scores_of(self.run) == undisturbed(self.languages)[0]

        @rule(languages=st.sampled_from(LANGUAGES), stop=STOPS)
        def edit(self, languages, stop):
            self.languages = languages
            self.search(stop)

        @rule()
        def copy(self):
            self.run = self.copied()

        def copied(self):
            return shutil.copytree(self.run, Path(tempfile.mkdtemp(dir=tmp_path), "run"))

        @rule(pattern=st.sampled_from(FILES), share=st.sampled_from([0, 0.5, 0.9]), whole_lines=st.booleans())
        def cut(self, pattern, share, whole_lines):
            self.backup = self.backup or (self.copied(), self.languages)
            for file in self.run.glob(pattern):
                kept = file.read_bytes()[: int(share * file.stat().st_size)]
                file.write_bytes(kept[: kept.rfind(b"\n") + 1] if whole_lines else kept)

        @rule()
        def read(self):
            if (scores := self.attempt(None, scores_of, self.run)) is not None:
                assert scores.items() <= undisturbed(LANGUAGES[1])[0].items()

        @rule(stop=STOPS)
        def confirm(self, stop):
            is_searched = self.attempt(None, search, space(self.languages), self.run)
            if is_searched and (verdict := self.attempt(stop, confirm, self.run, seeds=3, finalists=1)):
                reached.add("verdict after a cut" if self.backup else "verdict")
                assert outcome_of(verdict) == undisturbed(self.languages)[1]

        def teardown(self):
            if hasattr(self, "run"):
                self.confirm(None)

    for pattern in FILES:  # each file is cut at least once, whatever is drawn below
        folder = Folder()
        folder.begin(None)
        folder.confirm(None)
        folder.cut(pattern, 0.5, whole_lines=True)
        folder.teardown()
    run_state_machine_as_test(Folder, settings=settings(max_examples=20, stateful_step_count=7))
    assert reached == {"refusal", "verdict", "verdict after a cut"}


def test_a_run_goes_on_from_its_own_copy_of_the_space(tmp_path, monkeypatch):
    ray = PretendRay()
    monkeypatch.setattr("nas_altcalc.commands.search.choose_executor", lambda run, *_: ray.on(run))
    fair = space(LANGUAGES[0]) | {"search": {"pruner": "none"}}
    moved = shutil.move(search(fair, tmp_path / "run", trials=3), tmp_path / "moved")
    search(moved / "searched.yaml", moved, trials=4)
    assert len(results(moved)) == len(ray.jobs) == 4 and "trials: 4" in (moved / "searched.yaml").read_text()
    (moved / "searched.yaml").write_text(edited := (moved / "searched.yaml").read_text() + "# mine\n")
    search(moved / "searched.yaml", moved, trials=5)
    assert (moved / "searched.yaml").read_text() == edited
    with pytest.raises(InputError, match="--set data=FILE"):
        search(moved / "searched.yaml", moved, overrides={"data": "gone.h5"})

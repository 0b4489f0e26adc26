import json
import subprocess
import sys
from dataclasses import replace
from functools import partial
from random import Random

import pytest
from typer.testing import CliRunner

import nas_altcalc
from nas_altcalc import InputError, ablate, confirm, export, paper, report
from nas_altcalc.cli import app
from nas_altcalc.commands import judging
from nas_altcalc.files.writing import claiming
from nas_altcalc.routing import fingerprint
from nas_altcalc.runs import open_run
from nas_altcalc.runs.loop import Failure
from nas_altcalc.space import load_config
from nas_altcalc.tasks.captioning.dataset import Dataset
from nas_altcalc.tasks.captioning.task import Captioning
from nas_altcalc.training.checkpoints import predict_from
from nas_altcalc.verdict import scores
from nas_altcalc.verdict.trainings import Trainings
from tests.pretend import PretendExecutor, small_data
from tests.pretend_runs import searched
from tests.support import run_command, tiny

pytestmark = pytest.mark.usefixtures("ray", "quality")


def channels(config):
    return config.architecture.channels


def looks(run):
    path = run / "confirm" / "looks.json"
    return json.loads(path.read_text())["looks"] if path.exists() else []


def test_a_real_gain_is_called_better_than_a_reference_of_equal_size(tmp_path, ray, quality):
    quality(lambda config: 0.3 * channels(config))
    verdict = confirm(searched(tmp_path))
    reference, plain = verdict.comparisons[:2]
    assert (reference.role, plain.role) == ("reference", "plain_routing")
    assert (verdict.verdict, verdict.survives_size_match) == ("better", True)
    assert verdict.routing_verdict == "no_clear_difference"
    assert reference.parameters == pytest.approx(verdict.winner.parameters, rel=0.08)
    assert 0 < reference.interval[0] < verdict.winner.score - reference.score < reference.interval[1]
    assert reference.confidence == 0.96
    assert verdict.lines[0] == "Use trial 3. It beat up_down."
    assert all(words in " ".join(verdict.lines) for words in ("Trial 3 leads by", "2 epochs of 3 steps", "96%"))
    assert not list(tmp_path.glob("checkpoints/*"))
    assert ray.starts == 1


def test_a_gain_that_comes_from_size_is_no_gain(tmp_path, quality):
    quality(lambda config: 0.6 if channels(config) > 1 or config.architecture.hidden_size > 8 else 0.3)
    verdict = confirm(searched(tmp_path))
    assert verdict.verdict == "no_clear_difference"
    assert verdict.lines[0] == "Use up_down. Trial 3 did not clearly beat it."
    assert (export(tmp_path).name, export(tmp_path).lines) == ("up_down", verdict.lines)
    assert export(tmp_path).config.model_dump(mode="json", exclude={"name", "data"}) == verdict.recommended.config


def test_a_gain_that_comes_from_the_routing_is_called_so(tmp_path, quality):
    quality(lambda config: 0.7 if config.routing.language.hidden == "from_attention" else 0.2)
    verdict = confirm(searched(tmp_path))
    assert (verdict.verdict, verdict.routing_verdict) == ("better", "better")
    assert verdict.notes[0].startswith("The routing of trial 3 helps")


def test_a_winner_that_is_plainly_routed_has_no_routing_verdict(tmp_path):
    verdict = confirm(searched(tmp_path, routing={"gates": "none"}))
    assert (verdict.winner.routing[:3], verdict.routing_verdict) == ("2ch", None)


def test_nothing_is_better_while_a_control_is_ahead_and_export_writes_that_control(tmp_path, quality):
    quality(lambda config: 0.3 * channels(config))
    verdict = confirm(searched(tmp_path, search={"baselines": ["up_down", "nttud_v2"]}))
    assert [control.verdict for control in verdict.comparisons[:2]] == ["better", "worse"]
    assert verdict.verdict == "no_clear_difference"
    assert verdict.lines[0] == f"Use nttud_v2. It beat {verdict.winner.name}."
    assert (export(tmp_path).name, channels(export(tmp_path).config)) == ("nttud_v2", 3)
    assert channels(export(tmp_path, trial=verdict.winner.number).config) == 2


def test_the_winner_is_chosen_on_validation_and_may_be_worse_on_test(tmp_path, ray, quality):
    run = searched(tmp_path)
    assert (export(run).trial.number, export(run).confirmed) == (3, False)
    assert "Not confirmed" in export(run).yaml
    second = export(run, trial=2).trial.fingerprint
    ray.score = lambda job: 0.9 if fingerprint(job.config) == second else 0.5
    quality(lambda config: 0.1 if fingerprint(config) == second else 0.6)
    verdict = confirm(run)
    assert (verdict.winner.number, verdict.verdict) == (2, "worse")
    assert (export(run).trial.number, export(run).confirmed) == (2, True)
    assert (export(run).name, fingerprint(export(run).config)) == ("up_down", verdict.comparisons[0].fingerprint)
    assert export(run, trial=2).lines[0] == "Use up_down. It beat trial 2."
    assert all(words in export(run, trial=3).evidence for words in ("Not confirmed", "Use up_down."))
    assert "winner" not in " ".join(verdict.sentences) + export(run).yaml


def test_another_reference_adds_its_row_and_leaves_the_earlier_intervals(tmp_path, quality):
    quality(lambda config: 0.5 if config.architecture.routed else 0.9)
    first = confirm(run := searched(tmp_path), finalists=1)
    both = confirm(run, against="transformer")
    assert (both.verdict, both.comparisons[0].name, both.comparisons[0].confidence) == ("worse", "transformer", 0.995)
    rows = [(row.name, row.interval, row.confidence) for row in both.controls]
    assert rows[: len(first.controls)] == [(row.name, row.interval, row.confidence) for row in first.controls]
    assert both.lines[0] == confirm(run).lines[0] == export(run).lines[0] == "Use transformer. It beat trial 3."
    assert "up_down" in both.lines[1] and "96% interval" in both.lines[2]


def test_a_named_trial_is_tested_whatever_the_search_preferred(tmp_path, ray):
    printed = CliRunner().invoke(app, ["confirm", str(searched(tmp_path)), "--trial", "1", "--seeds", "3"]).stdout
    assert printed.splitlines()[0] == "Use up_down. Trial 1 did not clearly beat it."
    assert "Next: `nas-altcalc export " in printed
    assert (len(ray.jobs), "since" in export(tmp_path).evidence) == (2 * 3, False)
    chosen = confirm(tmp_path)
    assert (chosen.winner.number, len(chosen.finalists), chosen.look) == (3, 3, 2)
    assert confirm(tmp_path, trial=3) == chosen


def test_a_weak_look_is_told_before_it_is_taken(tmp_path, ray):
    run = searched(tmp_path)
    assert confirm(run, dry_run=True).warning is None
    ray.score = lambda job: Random(job.seed).uniform(0.2, 0.8)
    confirm(run, seeds=3, progress=(said := []).append)
    (index,) = [index for index, line in enumerate(said) if "too weak" in line]
    assert said[index + 1].startswith("Training the models to be tested")
    assert "too weak" in ablate(run, dry_run=True).warning


def test_a_run_without_gpus_reads_the_test_split_on_the_cpu(tmp_path, monkeypatch):
    devices, predict = set(), scores.predict_from
    monkeypatch.setattr(scores, "predict_from", lambda *given: devices.add(given[-1]) or predict(*given))
    confirm(searched(tmp_path, resources={"gpus_per_trial": 0}), seeds=3, finalists=1)
    assert devices == {"cpu"}


def test_an_open_case_says_what_would_settle_it(tmp_path, quality):
    """Seeds differ by far more than the two models do, so that it is seeds that are lacking."""
    quality(lambda config: 0.4 + 0.1 * channels(config) + 0.3 * Random(config.training.seed).uniform(-1, 1))
    verdict = confirm(searched(tmp_path))
    assert verdict.verdict == "no_clear_difference"
    assert verdict.seeds_to_settle > len(verdict.winner.scores)
    assert f"{verdict.seeds_to_settle} seeds would show it" in verdict.notes[0]


def test_no_seed_serves_twice(tmp_path, ray):
    verdict = confirm(searched(tmp_path, search={"seeds": 3}))
    seeds = [job.seed for job in ray.jobs]
    longer = [control for control in verdict.comparisons if control.role == "equal_time"]  # on the reference's seeds
    assert len(set(seeds) - {0, 1, 2}) == len(seeds) - 5 * len(longer) == 3 * 3 + 3 * 5
    assert not set(verdict.winner.seeds) & set(seeds[:9])


def test_a_seed_of_the_search_is_skipped(tmp_path):
    config = load_config(tiny())
    first = Trainings(open_run(searched(tmp_path / "a"))).fresh(config, "test").seed
    run = open_run(searched(tmp_path / "b", training={"seed": first}))
    assert Trainings(run).fresh(config, "test").seed != first


def test_the_test_split_is_read_only_after_all_training_and_a_recorded_look(tmp_path, ray, monkeypatch):
    run, split, seen = searched(tmp_path), Dataset.split, []

    def watched(dataset, name):
        if name == "test":
            seen.append((len(ray.jobs), [(look["plan"]["seeds"], look["verdict"]) for look in looks(run)]))
        return split(dataset, name)

    monkeypatch.setattr(Dataset, "split", watched)
    confirm(run)
    assert seen
    assert all(state == (len(ray.jobs), [(5, None)]) for state in seen)


def test_the_same_call_is_no_new_look_and_more_seeds_are(tmp_path, ray):
    first = confirm(run := searched(tmp_path), seeds=3)
    trained = len(ray.jobs)
    assert confirm(run) == first
    assert (len(ray.jobs), len(looks(run))) == (trained, 1)

    ray.score = lambda job: 1 / channels(job.config)  # would favour another finalist
    second = confirm(run, seeds=4)
    assert len(ray.jobs) == trained + 1 + len(second.comparisons)
    assert (second.winner.number, second.winner.seeds[:3]) == (first.winner.number, first.winner.seeds)
    assert (second.look, second.comparisons[0].confidence) == (2, 0.995)
    with pytest.raises(InputError, match="none may be taken back"):
        confirm(run, seeds=3)

    assert confirm(run, against="nttud_v1").look == 3
    assert "nttud_v1" in export(run).evidence
    again = confirm(run)
    assert (again.look, again.comparisons[0], len(looks(run))) == (2, second.comparisons[0], 3)


@pytest.mark.parametrize("done", [4, 12])
def test_an_interrupted_confirmation_goes_on_to_the_same_verdict(tmp_path, ray, done):
    whole = confirm(searched(tmp_path / "whole"), seeds=3)
    trainings, run = len(ray.jobs), searched(tmp_path / "broken")
    ray.jobs, ray.interrupt_after = [], done
    with pytest.raises(KeyboardInterrupt):
        confirm(run, seeds=3)
    assert not looks(run)
    ray.interrupt_after = None
    assert confirm(run, seeds=3).as_json() == whole.as_json()
    assert len(ray.jobs) == trainings


def test_an_interrupted_look_counts_once(tmp_path, quality):
    quality(lambda config: 1 / (channels(config) - 1))  # raises on reaching the reference
    with pytest.raises(ZeroDivisionError):
        confirm(run := searched(tmp_path))
    assert (len(looks(run)), export(run).confirmed) == (1, False)
    quality(lambda config: 0.5)
    assert confirm(run).look == len(looks(run)) == 1


def test_a_worker_that_cannot_save_stops_it_before_a_look_is_spent(tmp_path, monkeypatch):
    monkeypatch.setattr(judging, "choose_executor", lambda *_: PretendExecutor())
    with pytest.raises(InputError, match="could not save its weights"):
        confirm(searched(tmp_path), finalists=1)
    assert not looks(tmp_path)


def test_damaged_weights_are_trained_again(tmp_path, ray, quality, monkeypatch):
    monkeypatch.setattr(scores, "predict_from", predict_from)  # the pretended weights are no weights
    with pytest.raises(InputError, match="trains it again"):
        confirm(searched(tmp_path), seeds=3, finalists=1)
    trained = len(ray.jobs)
    quality(lambda config: 0.5)
    assert (confirm(tmp_path).look, len(ray.jobs)) == (1, trained + 1)


def test_a_reference_that_wins_is_not_compared_with_itself(tmp_path, ray):
    ray.score = lambda job: job.config.training.learning_rate + 1 / channels(job.config)
    run = searched(tmp_path, lambda job, *_: ray.score(job), routing={}, training={"learning_rate": [0.01, 0.02]})
    verdict = confirm(run)
    assert (verdict.verdict, verdict.comparisons[0].difference) == ("no_clear_difference", 0)
    assert verdict.comparisons[0].seeds == verdict.winner.seeds
    assert verdict.lines[0] == export(run).lines[0] == "Use up_down. The search found nothing better."


def test_each_control_picks_its_own_training_settings(tmp_path, ray):
    ray.score = lambda job: 0.5 + job.config.training.learning_rate * (1 if channels(job.config) == 1 else -1)
    run = searched(
        tmp_path,
        lambda job, *_: channels(job.config) + ray.score(job),
        training={"learning_rate": [0.01, 0.02, 0.03]},
    )
    verdict = confirm(run, finalists=1)
    rates = [row.settings["training.learning_rate"] for row in (verdict.winner, *verdict.comparisons[:2])]
    assert rates == [0.01, 0.03, 0.01]


def test_a_failure_counts_against_its_model_and_too_many_give_no_verdict(tmp_path, ray):
    run, confirm = searched(tmp_path), partial(nas_altcalc.confirm, finalists=1)
    ray.score = lambda job: "The loss became NaN." if channels(job.config) == 1 else 0.5
    with pytest.raises(InputError, match=r"5 of the 5 trainings of up_down failed.*became NaN"):
        confirm(run)
    assert not looks(run)
    before = len(ray.jobs)
    ray.score = lambda job: "NaN" if len(ray.jobs) == before + 1 else 0.5
    verdict = confirm(run)
    reference = verdict.comparisons[0]
    assert (reference.failed, len(reference.scores), min(reference.scores)) == (1, 5, 0)
    assert "1 of the 5 trainings of up_down failed, and a failure counts as the worst score." in verdict.sentences


def test_a_fault_of_the_machine_is_no_result(tmp_path, ray, quality):
    quality(lambda config: 0.6 if channels(config) == 1 else 0.4)
    sound = confirm(searched(tmp_path / "sound"), finalists=1)
    run = searched(tmp_path / "for good")
    unlucky = sound.comparisons[0].seeds[0]
    ray.score = lambda job: Failure("Its worker died.", machine_fault=True) if job.seed == unlucky else 0.5
    with pytest.raises(InputError, match=r"(?s)up_down.* has no result. Its worker died.*has not been read"):
        confirm(run, finalists=1)
    assert not looks(run) and not open_run(run).ledger.tests
    ray.score = lambda job: 0.5
    assert confirm(run, finalists=1).comparisons == sound.comparisons


def test_a_winner_is_not_better_by_its_surviving_seeds_and_every_form_says_so(tmp_path, ray, quality):
    quality(lambda config: 0.9 if channels(config) == 2 else 0.05)
    ray.score = lambda job: "NaN" if len(ray.jobs) <= 4 else 0.5
    verdict = confirm(searched(tmp_path), seeds=8, finalists=1)
    assert (verdict.winner.failed, verdict.verdict) == (4, "no_clear_difference")
    texts = [
        path.read_text()
        for path in paper(tmp_path, formats=["tex", "md", "csv"])
        if path.stem.startswith(("verdict", "methods", "figure"))
    ]
    texts += [" ".join(verdict.lines), verdict._repr_html_(), export(tmp_path).yaml, report(tmp_path).read_text()]
    assert len(texts) > 7
    assert all("failed" in text for text in texts)


def test_a_finalist_that_fails_cannot_win_on_its_lucky_seeds(tmp_path, ray):
    ray.score = lambda job: "NaN" if len(ray.jobs) == 1 else 0.9 if len(ray.jobs) <= 3 else 0.5
    verdict = confirm(searched(tmp_path))
    assert (verdict.finalists[0].failed, verdict.winner.number) == (1, 2)


def test_export_says_when_the_search_has_moved_on(tmp_path):
    confirm(searched(tmp_path, search={"trials": 3}), seeds=3)
    assert "since" not in export(tmp_path).evidence
    exported = export(searched(tmp_path, search={"trials": 4}))
    assert exported.trial.number == 2
    assert "other finalists since" in exported.evidence
    assert (confirm(tmp_path).winner.number, len(looks(tmp_path))) == (3, 2)


@pytest.mark.parametrize(
    "edit", [{"search": {"baselines": ["up_down", "nttud_v2"]}}, {"architecture": {"channels": [1, 2, 3]}}]
)
def test_an_edited_space_gets_a_new_verdict(tmp_path, edit):
    def score(job, *_):
        return 0.9 if job.trial == 3 else 0.1 if job.trial > 3 else 0.5 + 0.1 * job.trial

    first = confirm(searched(tmp_path, score), seeds=3, finalists=1)
    assert "space has changed since" in export(searched(tmp_path, score, **edit)).evidence
    second = confirm(tmp_path)
    assert (second.winner.number, second.look) == (first.winner.number, 2)
    assert ("nttud_v2" in [control.name for control in second.comparisons]) == ("search" in edit)


def test_a_stored_verdict_is_not_shown_for_other_data(tmp_path):
    confirm(run := searched(tmp_path / "run"), seeds=3, finalists=1)
    with pytest.raises(InputError, match="not the data"):
        confirm(run, data=small_data(tmp_path / "other.h5"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"against": "updown"}, "Did you mean `up_down`"),
        ({"against": "missing.yaml"}, "Cannot read missing.yaml"),
        ({"seeds": 2}, "from 3"),
        ({"tuning": -1}, "from 0"),
        ({"final": True}, "no `final` settings"),
        ({"ladder": 1}, "from 2"),
        ({"ladder": 3, "overrides": {"training.epochs": 3}}, "only 2 of the rungs"),
        ({"final": True, "overrides": {"architecture.channels": 3}}, "unknown key"),
        ({"overrides": {"training.epochs": 3}}, "with --final"),
        ({"finalists": 0}, "1 or more"),
        ({"trial": 9}, "has no trial 9"),
        ({"trial": 1, "finalists": 2}, "one of the two"),
        ({"data": "missing.h5"}, "missing.h5"),
    ],
)
def test_a_bad_request_trains_nothing(tmp_path, ray, options, message):
    with pytest.raises(InputError, match=message):
        confirm(searched(tmp_path), **options)
    assert not ray.jobs


@pytest.mark.parametrize(
    ("change", "message"), [({"digest": "other"}, "not the data"), ({"sizes": {"test": 0}}, "two test images")]
)
def test_unfit_data_trains_nothing(tmp_path, ray, monkeypatch, change, message):
    searched(tmp_path)
    initialise = Captioning.__init__
    monkeypatch.setattr(Captioning, "__init__", lambda task, dataset: initialise(task, replace(dataset, **change)))
    with pytest.raises(InputError, match=message):
        confirm(tmp_path)
    assert not ray.jobs


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"format_version": 99}', "Upgrade"), ('{"format_version": 1, "looks": 3}', "damaged"), ("{", "damaged")],
)
def test_a_record_that_cannot_be_read_is_left_alone(tmp_path, content, message):
    record = searched(tmp_path) / "confirm" / "looks.json"
    record.parent.mkdir()
    record.write_text(content)
    with pytest.raises(InputError, match=message):
        confirm(tmp_path)
    assert record.read_text() == content


def test_one_confirmation_at_a_time(tmp_path):
    with claiming(searched(tmp_path) / "confirm", "confirmation"), pytest.raises(InputError, match="Another"):
        confirm(tmp_path)


def test_the_command_prints_the_verdict_and_export_needs_no_torch(tmp_path):
    run = str(searched(tmp_path))
    printed = CliRunner().invoke(app, ["confirm", run]).stdout
    content = json.loads(CliRunner().invoke(app, ["confirm", run, "--json"]).stdout)
    assert {"verdict", "winner", "comparisons"} <= content.keys()
    assert content["sentences"][0] in printed
    code = "import sys, nas_altcalc as n; print(n.export(sys.argv[1]).confirmed, {'torch', 'plotly'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code, run], text=True) == "True set()\n"


@pytest.mark.slow
def test_ray_gives_the_scores_that_one_process_gives(tmp_path, monkeypatch):
    space = {
        "architecture": {"hidden_size": 24, "embedding_size": 16},
        "routing": {"language": "from_attention"},
        "training": {"epochs": 1, "steps_per_epoch": 25, "learning_rate": 0.03, "dropout": 0},
    }
    done = run_command("confirm", searched(tmp_path / "ray", **space), "--seeds", 3, "--json")
    monkeypatch.undo()
    here = searched(tmp_path / "here", **space, resources={"executor": "in_process"})
    expected, found = confirm(here, seeds=3), json.loads(done.stdout)
    assert len(set(expected.winner.scores)) == 3
    assert found["winner"]["scores"] == pytest.approx(expected.winner.scores)
    assert found["comparisons"][0]["interval"] == pytest.approx(expected.comparisons[0].interval)

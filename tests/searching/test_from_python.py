"""Optuna's samplers, callbacks and studies, and Ray Tune's Tuner, with the manual's own examples."""

import csv
import json
import os
import subprocess
import sys
from collections import Counter

import optuna
import pytest
from optuna import samplers

from nas_altcalc import InputError, describe, load_space, results, search, suggest, train
from nas_altcalc.executors.ray.embedded import environment
from nas_altcalc.routing import candidate_key
from nas_altcalc.space.document import to_yaml
from tests.executors.test_embedded_ray import assert_guards_hold
from tests.manual.pages import ROOT, code_blocks
from tests.pretend import PretendExecutor
from tests.standalone.test_export import pairs  # noqa: F401
from tests.support import tiny

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

SPACE = tiny(
    architecture={"channels": [1, 2, 3], "joint_lstm": [False, True]},
    routing={"language": ["per_channel", "merged", "circular"]},
)  # 18 combinations, of which 3 are impossible and 2 repeat others
GRID = {key: list(choice.values) for key, choice in load_space(SPACE).choices.items()}


def example(word):
    (source,) = [block for block in code_blocks(ROOT / "docs/python.md", "python") if word in block]
    return source


@pytest.fixture
def scores(monkeypatch):
    """Sets what a training scores in an epoch. At first, more channels are better."""

    def set_to(function):
        monkeypatch.setattr("nas_altcalc.commands.search.choose_executor", lambda *_: PretendExecutor(function))

    set_to(lambda job, epoch, seed: job.config.architecture.channels + epoch / 10)
    return set_to


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("TPESampler", {"n_startup_trials": 2}),
        ("NSGAIISampler", {"population_size": 3}),
        ("QMCSampler", {"warn_independent_sampling": False}),
        ("BruteForceSampler", {}),
        ("GridSampler", {"search_space": GRID}),
    ],
)
def test_any_sampler_gives_distinct_trials_and_resumes(kind, options, scores, tmp_path):
    sampler = getattr(samplers, kind)(seed=0, **options)
    for trials in (4, 9):
        rows = results(search(SPACE, tmp_path, trials=trials, sampler=sampler))
        assert len({row["fingerprint"] for row in rows}) == len(rows) == trials
        assert {row["state"] for row in rows} <= {"COMPLETE", "PRUNED"}
    with pytest.raises(InputError, match="an Optuna sampler of your own"):
        search(SPACE, tmp_path, trials=10)


@pytest.mark.parametrize("is_grid", [True, False])
def test_only_what_the_sampler_draws_is_trained(is_grid, scores, tmp_path, caplog):
    fixed = samplers.PartialFixedSampler({"architecture.channels": 2}, samplers.RandomSampler(0))
    sampler = samplers.GridSampler(GRID | {"architecture.channels": [2]}) if is_grid else fixed
    rows = results(search(SPACE, tmp_path, sampler=sampler, overrides={"search.baselines": []}))
    assert [row["routing"][:3] for row in rows] == ["2ch"] * 5
    assert caplog.text.count("no further trial begins") == (not is_grid)


def test_a_sampler_learns_of_every_trial_of_every_start(scores, tmp_path):
    class Watching(samplers.RandomSampler):
        def before_trial(self, study, trial):
            self.seen = {known.user_attrs["fingerprint"]: known.values for known in study.trials if known.values}

    space = SPACE | {"search": SPACE["search"] | {"objectives": ["parameters"]}}
    search(space, tmp_path, trials=3, sampler=Watching(0))
    rows = sorted(results(search(space, tmp_path, trials=6, sampler=(last := Watching(1)))), key=lambda r: r["number"])
    assert last.seen == {row["fingerprint"]: [row["cider"], row["parameters"]] for row in rows[:-1]}


@pytest.mark.parametrize("sampler", ["pooled", "tpe"])
def test_each_trial_is_reported_once_whatever_another_callback_does(sampler, scores, tmp_path, caplog):
    def broken(study, trial):
        trial.params.clear()
        study.enqueue_trial({})

    ended = []
    callbacks = [broken, lambda study, trial: ended.append((trial.number, trial.state.name, len(trial.params)))]
    for trials in (5, 8):
        run = search(SPACE, tmp_path, trials=trials, callbacks=callbacks, overrides={"search.sampler": sampler})
    assert sorted(ended) == sorted((row["number"], row["state"], 3) for row in results(run)) and len(ended) == 8
    assert "PRUNED" in [state for _, state, _ in ended]
    assert caplog.text.count("The callback `broken` failed") == 8


def test_a_callback_can_stop_the_search_and_has_the_users_home(scores, tmp_path, monkeypatch):
    class InAnotherHome(PretendExecutor):
        def run(self, loop):
            with environment({"HOME": str(tmp_path)}):
                super().run(loop)

    monkeypatch.setattr("nas_altcalc.commands.search.choose_executor", lambda *_: InAnotherHome())
    homes = []
    callbacks = [optuna.study.MaxTrialsCallback(2, states=None), lambda *_: homes.append(os.environ["HOME"])]
    assert len(results(search(SPACE, tmp_path / "run", callbacks=callbacks, overrides={"search.sampler": "grid"}))) == 2
    assert homes == [os.environ["HOME"]] * 2


@pytest.mark.parametrize("arguments", [{"sampler": "tpe"}, {"callbacks": print}, {"callbacks": ["mlflow"]}])
def test_a_wrong_argument_is_refused_before_anything_is_written(arguments, tmp_path):
    with pytest.raises(InputError, match=", not "):
        search(SPACE, tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("score", "finding", "after"),
    [
        (lambda job, epoch, seed: 1.0, "Every word error rate so far is 1,", 1),
        (lambda job, epoch, seed: 0.75, "Every word error rate so far is 0.75,", 1),
        (lambda job, epoch, seed: (2 - epoch) / (2 + job.trial), "has the same word error rate, 0,", 2),
        (lambda job, epoch, seed: 0.5 + job.trial / 100, None, None),
    ],
)
def test_equal_scores_are_noted_early_where_lower_is_better(score, finding, after, scores, pairs, tmp_path, caplog):  # noqa: F811
    scores(score)
    before, settings = [], {"data": pairs, "search.sampler": "grid", "search.pruner": "none"}
    search(SPACE, tmp_path, trials=4, overrides=settings, callbacks=[lambda *_: before.append(caplog.text)])
    assert caplog.text.count("cannot rank equal scores") == bool(finding)
    assert not finding or (finding in before[after] and finding not in before[after - 1])


def test_suggest_gives_every_possible_model_at_matched_sizes_and_no_other():
    space = SPACE | {"architecture": SPACE["architecture"] | {"hidden_size": 64}, "search": {"tune": "off"}}
    study, loaded, drawn = optuna.create_study(sampler=samplers.BruteForceSampler(seed=0)), load_space(space), []
    study.optimize(lambda trial: drawn.append(suggest(trial, loaded)) or 0)
    assert len(drawn) == 18 and len(set(map(candidate_key, drawn))) == 13
    assert [suggest(trial, space) for trial in study.trials] == drawn
    assert Counter(len(trial.user_attrs.get("replaced", {})) for trial in study.trials) == {0: 15, 1: 3}
    sizes = [describe(config).parameters for config in drawn]
    assert sizes == [trial.user_attrs["parameters"] for trial in study.trials] and max(sizes) < 1.08 * min(sizes)


def test_suggest_takes_ranges_and_constraints_and_needs_no_data():
    space = {
        "architecture": {"channels": {"low": 1, "high": 4}},
        "routing": {"attention": ["merged", {"hidden": "merged", "cell": "ring"}]},
        "training": {"learning_rate": {"low": 1e-4, "high": 1e-2, "log": True}},
        "search": {"constraints": {"max_cell_growth": 2}},
    }
    study = optuna.create_study(sampler=samplers.RandomSampler(0))
    for trial in [study.ask() for _ in range(12)]:
        config = suggest(trial, space)
        assert describe(config, vocab_size=9, feature_size=9).cell_growth <= 2
        assert config.training.learning_rate == pytest.approx(trial.params["training.learning_rate"])
        assert config.architecture.hidden_size == 128
    with pytest.raises(InputError, match="must name `data`"):
        suggest(study.ask(), space | {"search": {"match_parameters": 50_000}})


def test_on_epoch_gets_the_saved_row_and_may_interrupt(tmp_path):
    def interrupt(row):
        rows.append(row)
        raise optuna.TrialPruned

    rows = []
    with pytest.raises(optuna.TrialPruned):
        train(tiny(), tmp_path, on_epoch=interrupt)
    train(tiny(), tmp_path, on_epoch=rows.append)
    saved = csv.DictReader((tmp_path / "epochs.csv").read_text().splitlines())
    assert [{key: str(value) for key, value in row.items()} for row in rows] == [
        r | {"score": r["cider"]} for r in saved
    ]


def test_the_manuals_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "space.yaml").write_text(to_yaml(SPACE))
    exec(example("should_prune"), names := {})
    assert [len(trial.intermediate_values) for trial in names["study"].trials] == [2] * 4
    assert describe(names["best"]).fingerprint == names["study"].best_trial.user_attrs["fingerprint"]


def run_example(source, folder, space):
    (folder / "space.yaml").write_text(to_yaml(space))
    (folder / "example.py").write_text(source)
    variables = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
    done = subprocess.run([sys.executable, "example.py"], cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_manuals_search_logs_every_trial_to_mlflow(tmp_path):
    reading = (
        "import json\nruns = mlflow.search_runs(output_format='list')\n"
        "print(json.dumps({r.info.run_name: [r.data.tags['state'], r.data.metrics['score']] for r in runs}))"
    )
    space = SPACE | {"search": SPACE["search"] | {"trials": 4}, "resources": {"executor": "in_process"}}
    logged = json.loads(run_example(example("to_mlflow") + reading, tmp_path, space).splitlines()[-1])
    rows = results(tmp_path / "runs/genetic")
    assert len(rows) == 4 and logged == {f"trial {row['number']}": [row["state"], row["cider"]] for row in rows}


@pytest.mark.slow
def test_the_manuals_tuner(tmp_path):
    assert_guards_hold()  # never start Ray if they do not
    source = example("tune.Tuner")
    assert source.index("with nas_altcalc.embedded_ray():") < source.index("from ray")
    printed = run_example(source, tmp_path, SPACE).splitlines()[-1]
    logs = [list(csv.DictReader(path.read_text().splitlines())) for path in tmp_path.glob("tuned/models/*/epochs.csv")]
    assert len(logs) == 3 and float(printed.split()[0]) in [float(row["cider"]) for log in logs for row in log]
    assert len(list(tmp_path.glob("tuned/train_*/train_*/events.out.tfevents.*"))) == 3

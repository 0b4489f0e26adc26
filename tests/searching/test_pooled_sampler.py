"""`PooledSampler` in plain Optuna studies."""

import math
import pickle

import numpy as np
import optuna
import pytest
from optuna.trial import TrialState, create_trial

from nas_altcalc import InputError, PooledSampler


def searched(objective, trials, direction="maximize", seed=0, n_jobs=1, **options):
    study = optuna.create_study(direction=direction, sampler=PooledSampler(seed), **options)
    study.optimize(objective, trials, n_jobs=n_jobs, catch=ArithmeticError)
    return study


def best(study):
    return study.sampler.recommend(study)


def switches(trial):
    return sum(trial.suggest_categorical(f"switch {n}", ["off", "on"]) == "on" for n in range(6))


@pytest.mark.parametrize(("direction", "wanted"), [("maximize", "on"), ("minimize", "off")])
def test_finds_the_best_of_64_noisy_candidates(direction, wanted):
    noise = np.random.default_rng(0)
    study = searched(lambda trial: switches(trial) + noise.normal(0, 0.5), 25, direction)
    assert set(best(study).values()) == {wanted}


def test_ranges_of_every_kind():
    def objective(trial):
        rate, layers = trial.suggest_float("rate", 1e-5, 1, log=True), trial.suggest_int("layers", 2, 20, step=3)
        trial.suggest_int("fixed", 3, 3)
        return (math.log10(rate) + 3) ** 2 + ((layers - 14) / 5) ** 2 + (trial.suggest_float("x", -1, 1) - 0.3) ** 2

    found = best(searched(objective, 40, "minimize"))
    assert 5e-4 < found["rate"] < 2e-3 and found["layers"] == 14 and abs(found["x"] - 0.3) < 0.3


def test_a_conditional_key_is_recommended_only_where_it_applies():
    def objective(trial):
        if trial.suggest_categorical("optimizer", ["adam", "sgd"]) == "sgd":
            return 1 - abs(trial.suggest_float("momentum", 0, 1) - 0.8)
        return trial.suggest_float("beta", 0, 0.5)

    assert best(searched(objective, 25)) == {"optimizer": "sgd", "momentum": pytest.approx(0.8, abs=0.1)}


@pytest.mark.parametrize("refusal", ["constraint", "failure", "pruned"])
def test_learns_to_stay_where_it_is_allowed(refusal):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        if refusal == "constraint":
            trial.set_constraint("size", x - 0.5)
        elif x > 0.5:
            raise ArithmeticError if refusal == "failure" else optuna.TrialPruned
        return x

    study = searched(objective, 25)
    assert 0.4 < best(study)["x"] <= 0.5
    assert np.median([trial.params["x"] for trial in study.trials[10:]]) < 0.6


def test_recommends_the_best_estimate_and_not_the_luckiest_trial():
    study = optuna.create_study(direction="maximize")
    distributions = {"x": optuna.distributions.CategoricalDistribution(["steady", "lucky"])}
    for name, values in {"steady": [1.0, 1.3, 0.8, 1.1, 1.2], "lucky": [1.5, 0.2, 0.4, 0.1, 0.5]}.items():
        study.add_trials(create_trial(params={"x": name}, distributions=distributions, value=value) for value in values)
    assert study.best_params == {"x": "lucky"}
    assert PooledSampler().recommend(study) == {"x": "steady"}


def test_pruned_trials_decide_between_two_that_finished_alike():
    distributions = {"x": optuna.distributions.FloatDistribution(0, 1)}
    for slope in (1, -1):
        study = optuna.create_study(direction="maximize")
        for x in np.linspace(0, 1, 12).tolist():
            early = {"state": TrialState.PRUNED, "intermediate_values": {0: slope * (x - 0.5)}}
            study.add_trial(create_trial(params={"x": x}, distributions=distributions, **early))
        for x, value in [(0.2, 1.0), (0.8, 1.0)]:
            whole = {"value": value, "intermediate_values": {0: 0, 1: value}}
            study.add_trial(create_trial(params={"x": x}, distributions=distributions, **whole))
        assert PooledSampler().recommend(study) == {"x": 0.8 if slope > 0 else 0.2}


@pytest.mark.parametrize("pruner", [optuna.pruners.MedianPruner(), optuna.pruners.HyperbandPruner(1, 9)])
def test_with_a_pruner(pruner):
    def objective(trial):
        for step in range(9):
            trial.report(value := switches(trial) + math.sqrt(step), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    assert set(best(searched(objective, 20, pruner=pruner, study_name="brackets follow the name")).values()) == {"on"}


@pytest.mark.parametrize("odd", [math.inf, -math.inf, math.nan, 1e12, 0.0])
def test_odd_values_do_not_stop_it(odd):
    study = searched(
        lambda trial: odd if (x := trial.suggest_float("x", 0, 1)) > 0.7 else x * bool(odd), 15, "minimize"
    )
    assert len(study.trials) == 15 and 0 <= best(study)["x"] <= 1
    if odd > 1:
        assert best(study)["x"] < 0.2


def test_a_seed_repeats_a_study_and_a_pickled_one_goes_on():
    first, second, other = (searched(switches, 8, seed=seed) for seed in (1, 1, 2))
    second = pickle.loads(pickle.dumps(second))
    for study in (first, second, other):
        study.optimize(switches, 3)
    first, second, other = ([trial.params for trial in study.trials] for study in (first, second, other))
    assert first == second != other


def test_trials_in_flight_differ():
    study = searched(switches, 3)
    trials = [study.ask(study.trials[0].distributions) for _ in range(6)]
    assert len({str(trial.params) for trial in trials}) == 6
    assert len(searched(switches, 12, n_jobs=3).get_trials(states=[TrialState.COMPLETE])) == 12


def test_refusals():
    with pytest.raises(InputError, match="no complete"):
        PooledSampler().recommend(optuna.create_study())
    with pytest.raises(InputError, match="one objective"):
        optuna.create_study(directions=["minimize"] * 2, sampler=PooledSampler()).optimize(switches, 1)

"""The pooled search under the real loop, with made-up scores."""

from collections import Counter

import numpy as np
import pytest

from nas_altcalc.runs.earlier_results import results_of_trials
from nas_altcalc.runs.loop import Failure
from nas_altcalc.searching.halving import HalvingPolicy
from nas_altcalc.searching.pooled.assessment import Assessment, RunModel
from nas_altcalc.searching.ranking import as_source
from nas_altcalc.training.records import Metric
from tests.pretend import Search, epochs_of, run_through
from tests.support import tiny

EPOCHS = 3
SPACE = tiny(
    architecture={"channels": [1, 2], "joint_lstm": [False, True]},
    routing={"language": ["per_channel", "circular"], "merge": ["sum", "mean"]},
    training={"epochs": EPOCHS, "dropout": [0.1, 0.3, 0.5], "batch_size": [4, 8]},
    search={"sampler": "pooled", "pruner": "asha", "trials": 12, "baselines": ["nttud_v2", "up_down"]},
)


def truth(config):
    return 0.1 * config.architecture.joint_lstm + 0.02 * config.architecture.channels - config.training.dropout / 2


def noisy(job, epoch, seed):
    luck = np.random.default_rng([int(job.candidate.key[:8], 16), epoch, seed]).normal(0, 0.02)
    return 0.3 + epoch / 10 + truth(job.config) + luck


def work(loop, workers=1, most_epochs=np.inf, fails=lambda job: False, trained=None):
    """Gives the epochs paid for each training, and the most trainings that were in flight at once."""
    trained, running, busiest = Counter(trained), [], 0
    while trained.total() < most_epochs:
        while len(running) < workers and (job := loop.next_request()):
            loop.on_start(job.training)
            running.append(job)
        if not running:
            break
        busiest, job = max(busiest, len(running)), running.pop(0)
        if fails(job):
            loop.on_failure(job.training, Failure(f"Trial {'x' * job.trial} diverged."))
            continue
        trained[job.training] += 1
        if loop.on_epochs(job.training, epochs_of(job, noisy, trained[job.training])):
            running.append(job)
    return trained, busiest


def assessed(search):
    run = search.folder
    return Assessment(RunModel(run.candidates, run.metric), run.trials())


@pytest.mark.parametrize(("workers", "seeds", "trials"), [(1, 1, 12), (4, 1, 12), (3, 2, 8), (8, 1, 3)])
def test_it_keeps_to_the_budget_and_picks_a_finished_trial(workers, seeds, trials, tmp_path):
    search = Search(SPACE, tmp_path, **{"search.seeds": seeds, "search.trials": trials})
    trained, busiest = work(search, workers)
    found = search.folder.trial_log.trials()
    assert len(found) == len({trial.candidate for trial in found}) == trials
    assert trained.total() <= trials * seeds * EPOCHS and busiest == min(workers, trials)
    assert [(trial.baseline, trial.state) for trial in found[:2]] == [("nttud_v2", "COMPLETE"), ("up_down", "COMPLETE")]
    assert all(trial.state == ("COMPLETE" if len(trial.epochs) == EPOCHS else "PRUNED") for trial in found)
    assert all(trial.epochs for trial in found)
    assert assessed(search).pick.state == "COMPLETE"


def test_what_pruning_saves_buys_further_seeds_of_the_best(tmp_path):
    work(search := Search(SPACE, tmp_path, **{"search.trials": 16}))
    trials, assessment = search.folder.trials(), assessed(search)
    assert sum(trial.state == "PRUNED" for trial in trials) >= 3
    config = assessment.pick.candidate.config
    assert (config.architecture.joint_lstm, config.training.dropout) == (True, 0.1)
    again = [trial for trial in trials if len(trial.histories) > 1]
    assert again and all(list(trial.histories) == list(range(len(trial.histories))) for trial in again)
    assert all(trial.candidate.config.training.dropout == 0.1 for trial in again)
    estimate = assessment.estimates[assessment.pick.number]
    assert estimate.low < 0.6 + truth(config) < estimate.high
    by_model = {trial.model: assessment.estimates[trial.number].chance_best for trial in trials}
    assert len(by_model) < len(trials) and sum(by_model.values()) == pytest.approx(1)
    least, _, most = assessment.effects["training.dropout"]
    assert most.effect < 0 < least.low
    assert 0 <= assessment.gain(20).likely < 0.02


def test_without_a_pruner_every_trial_trains_once_to_the_end(tmp_path):
    trained, _ = work(Search(SPACE, tmp_path, **{"search.pruner": "none"}), workers=2)
    assert list(trained.values()) == [EPOCHS] * 12


def test_no_trial_stops_before_prune_after(tmp_path):
    assert min(work(Search(SPACE, tmp_path, **{"search.prune_after": 2}))[0].values()) == 2


@pytest.mark.parametrize("killed_after", [1, 8, 19, 33])
def test_a_killed_search_goes_on_within_the_same_budget(killed_after, tmp_path):
    before, _ = work(Search(SPACE, tmp_path), workers=2, most_epochs=killed_after)
    trained, _ = work(search := Search(SPACE, tmp_path), workers=2, trained=before)
    trials = search.folder.trial_log.trials()
    assert len(trials) == 12 and all(trial.finished and trial.epochs for trial in trials)
    assert trials[0].state == trials[1].state == "COMPLETE"
    assert trained.total() <= 12 * EPOCHS
    assert not run_through(Search(SPACE, tmp_path))


def test_it_avoids_what_fails_and_a_failed_further_seed_ends_nothing(tmp_path):
    search = Search(SPACE, tmp_path, **{"search.trials": 20})
    work(search, fails=lambda job: job.seed or job.config.training.batch_size == 8)
    states = Counter(trial.state for trial in search.folder.trials())
    assert states.total() == 20 and 1 <= states["FAIL"] <= 5 and not states["WAITING"]
    assert assessed(search).pick.candidate.config.training.dropout == 0.1


def test_ranges_constraints_and_differing_lengths(tmp_path):
    changes = {
        "training.dropout": {"low": 0, "high": 0.6},
        "training.epochs": [1, 2, 6],
        "architecture.hidden_size": {"low": 4, "high": 64},
        "search.constraints.max_parameters": 20_000,
        "search.baselines": [],
        "search.trials": 20,
    }
    work(search := Search(SPACE, tmp_path, **changes))
    trials, pick = search.folder.trials(), assessed(search).pick
    assert len(trials) == 20 and all(trial.finished and trial.parameters <= 20_000 for trial in trials)
    assert (
        sum(len(history) / trial.candidate.epochs for trial in trials for history in trial.histories.values()) <= 20.001
    )
    assert pick.candidate.epochs == 6 and pick.candidate.config.training.dropout < 0.2


def test_it_ends_with_a_small_space(tmp_path):
    space = tiny(training={"epochs": 2, "dropout": [0.1, 0.3]}, search={"sampler": "pooled", "pruner": "asha"})
    trained, _ = work(search := Search(space, tmp_path))
    assert len(search.folder.trials()) == 2 and trained.total() <= 4


def test_several_objectives_fall_back_on_tpe(tmp_path):
    assert isinstance(Search(SPACE, tmp_path, **{"search.objectives": ["parameters"]}).policy, HalvingPolicy)


def test_any_samplers_run_is_assessed_in_its_metrics_direction_and_serves_as_a_source(tmp_path):
    work(search := Search(SPACE, tmp_path, **{"search.sampler": "random", "search.pruner": "none"}))
    run, errors = search.folder, Metric("errors", higher_is_better=False, examples="words")
    candidates, trials = run.candidates, run.trials()
    assert Assessment(RunModel(candidates, errors), trials).pick.params["training.dropout"] == 0.5
    informed = RunModel(candidates, run.metric, [as_source(results_of_trials(trials, run.metric.sign), run.space)])
    assert Assessment(informed, []).pick is None and Assessment(informed, []).estimates == {}
    favourite, *_ = next(informed.suggestions(informed.acquisition(informed.fit([]), []), [], np.random.default_rng(0)))
    assert favourite.params["training.dropout"] == 0.1

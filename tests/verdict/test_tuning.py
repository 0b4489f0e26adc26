"""The choice of a recipe from noisy scores, and the estimate of its luck."""

from random import Random

import numpy as np
import pytest

from nas_altcalc import compare, confirm, export, load_space, paper
from nas_altcalc.space.recipes import DECAY, RATE, TUNABLE
from nas_altcalc.verdict.statistics import Difference
from nas_altcalc.verdict.tuning import Surface
from nas_altcalc.verdict.upgrade import upgraded_looks
from nas_altcalc.verdict.words import scale_text
from tests.pretend_runs import searched
from tests.support import tiny

STEPS = np.arange(7)
LINE = (STEPS[:, None] - STEPS) ** 2
TUNED = {"tune": list(TUNABLE), "trials": 4}


def tunings(truth, seeds, repeats=40):
    """The true score of each choice, and its estimated luck."""
    rng = np.random.default_rng(0)
    surfaces = [Surface(LINE, rng.normal(truth[:, None], 1, (len(truth), seeds))) for _ in range(repeats)]
    return np.array([(truth[one.best], one.luck(rng.normal(truth[one.best], 1, 10))) for one in surfaces]).T


def test_the_estimate_covers_the_real_luck_and_falls_with_more_tuning():
    truth = -0.15 * (STEPS - 3.3) ** 2
    (few, their_luck), (many, its_luck) = tunings(truth, 1), tunings(truth, 16)
    assert few.var() < their_luck.mean() < 1
    assert many.var() < its_luck.mean() < their_luck.mean() / 3


def test_a_clear_best_wins_whatever_its_neighbours_score():
    scores = [[0.5, 0.51], [0.0, 0.01], [0.6, 0.61], [0.0, 0.01], [0.55, 0.56], [0.55, 0.56], [0.55, 0.56]]
    assert Surface(LINE, scores).best == 2


def test_equal_scores_keep_the_first_recipe():
    surface = Surface(LINE, [[0.25]] * 7)
    assert (surface.best, surface.luck([0.25] * 3)) == (0, 0)


@pytest.mark.parametrize(("seeds", "share"), [(20, 0.4), (3, 1 / 3 + 0.15)])
def test_a_stored_difference_keeps_its_allowance(seeds, share):
    stored = {"mean": 0.1, "seed_variances": [1, 1], "seeds": [seeds] * 2, "example_variance": 0, "examples": 100}
    upgraded = upgraded_looks({"format_version": 3, "statistics": stored | {"tuned_apart": True}})["statistics"]
    as_wide = Difference(**stored | {"seed_variances": [share * seeds] * 2})
    assert Difference(**upgraded).margin(0.04) == pytest.approx(as_wide.margin(0.04))


@pytest.mark.usefixtures("quality")
def test_a_verdict_allows_for_the_luck_and_a_larger_budget_reuses_the_trainings(tmp_path, ray):
    ray.score = lambda job: Random(job.seed).gauss(0.5, 0.01)
    run = searched(tmp_path, search=TUNED)
    rival = {"against": "nttud_v1"}
    verdict = confirm(run, **rival, seeds=3, finalists=1, tuning=6)
    assert all(0 < luck < 0.001 for luck in verdict.comparisons[0].statistics.luck)
    assert all(len(values) > 1 for values in verdict.winner.tried.values())
    tuned = sum(model.role != "equal_time" for model in (verdict.winner, *verdict.comparisons))
    assert (
        confirm(run, **rival, tuning=9, dry_run=True).stages["Tuning every model"] == 3 * tuned * verdict.winner.epochs
    )
    assert confirm(run, **rival, tuning=0).comparisons[0].statistics.luck == (0, 0)


@pytest.mark.usefixtures("quality")
@pytest.mark.parametrize("tuning", [0, 3])
def test_a_paper_says_whether_its_intervals_cover_the_tuning(tmp_path, ray, tuning):
    ray.score = lambda job: Random(job.seed).gauss(0.5, 0.01)
    run = searched(tmp_path, search=TUNED)
    confirm(run, against="nttud_v1", seeds=3, finalists=1, tuning=tuning)
    paper(run, formats=["md"])
    assert ("and the choice of a recipe." in (run / "paper/methods.md").read_text()) == bool(tuning)
    assert ("and the tuning," in (run / "paper/verdict.md").read_text()) == bool(tuning)


@pytest.mark.usefixtures("quality")
@pytest.mark.parametrize(("version", "factor"), [(1, 1), (2, 0.5)])
def test_the_rate_follows_the_final_length(tmp_path, ray, version, factor):
    final = {"training": {"epochs": 8, "steps_per_epoch": None}}
    run = searched(tmp_path, search={"tune": [RATE], "ranges_version": version}, final=final)
    pick = export(run)
    rate = factor * pick.trial.params[RATE]
    verdict = confirm(run, seeds=3, finalists=1, tuning=1, final=True)
    assert pick.config.training.learning_rate == verdict.winner.settings[RATE] == rate
    assert scale_text(verdict) == "the final settings (epochs 8 and a whole pass in each epoch)"


@pytest.mark.usefixtures("quality")
def test_a_long_training_starts_from_some_decay_and_keeps_the_rate_under_it(tmp_path, ray):
    def prefers_no_decay(job, epoch, seed):
        return 0.9 if job.config.training.weight_decay == 0 else 0.1

    final = {"training": {"epochs": 8, "steps_per_epoch": None}}
    run = searched(tmp_path, prefers_no_decay, search={"tune": [RATE, DECAY], "trials": 40}, final=final)
    pick = export(run)
    assert pick.trial.params[DECAY] == 0
    recipe = {RATE: pick.trial.params[RATE], DECAY: 0.1}
    assert {RATE: pick.config.training.learning_rate, DECAY: pick.config.training.weight_decay} == recipe
    assert confirm(run, seeds=3, finalists=1, tuning=1, final=True).winner.settings == recipe


def test_the_guess_of_the_rate_under_adamw_does_not_fall_in_a_long_training():
    space = load_space({"data": "demo", "architecture": {"hidden_size": 64}, "training": {"epochs": 8}})
    assert space.choices[RATE].typical == 0.008


@pytest.mark.usefixtures("quality")
def test_compare_tunes_the_decay_of_adamw_and_leaves_a_written_one_alone(tmp_path, ray):
    compare([tiny(training={"weight_decay": 1e-5}), tiny(architecture={"channels": 2})], tmp_path, seeds=3)
    tried = {1: set(), 2: set()}
    for config in (job.config for job in ray.jobs):
        tried[config.architecture.channels].add((config.training.optimizer, config.training.weight_decay))
    assert tried[1] == {("adam", 1e-5)}
    assert {optimizer for optimizer, _ in tried[2]} == {"adamw"} and len(tried[2]) > 2

"""Equal tuning, the control of equal compute, and what the verdict's words say of them."""

import json
from operator import attrgetter
from pathlib import Path
from random import Random

import pytest

from nas_altcalc import check, confirm, export, load_config
from nas_altcalc.messages import collecting_notes
from nas_altcalc.routing.equations import routing_summary
from nas_altcalc.space import config_yaml
from nas_altcalc.space.recipes import TUNABLE
from tests.pretend_runs import searched
from tests.support import tiny

pytestmark = pytest.mark.usefixtures("ray", "quality")
BRIEFLY = {"seeds": 3, "finalists": 1}
TUNED = {"tune": list(TUNABLE), "trials": 6, "sampler": "random"}


def by_role(verdict):
    return {row.role: row for row in verdict.comparisons}


def two_channels_win(job, *_):
    return job.config.architecture.channels + job.config.routing.language.hidden.startswith("from") / 2


def test_a_gain_that_a_larger_output_also_gives_is_tuned_away(tmp_path, ray, quality):
    def merit(config):
        return 0.1 * min(config.architecture.outputs * config.architecture.output_scale, 8)

    quality(merit)
    ray.score = lambda job: merit(job.config)
    verdict = confirm(searched(tmp_path, two_channels_win, search={"tune": ["architecture.output_scale"]}), **BRIEFLY)
    reference = verdict.comparisons[0]
    assert (verdict.winner.routing[:3], verdict.verdict) == ("2ch", "no_clear_difference")
    assert reference.settings["architecture.output_scale"] >= 8
    assert reference.tuning == verdict.winner.tuning > 0
    assert "equal tuning" in verdict.lines[3]


def test_every_model_gets_the_same_tuning_and_a_best_value_at_the_edge_is_told(tmp_path, ray):
    ray.score = lambda job: 1 - job.config.training.learning_rate
    verdict = confirm(searched(tmp_path, two_channels_win, search=TUNED), **BRIEFLY, tuning=20)
    models = [verdict.winner, *(control for control in verdict.comparisons if control.role != "equal_time")]
    tested = {seed for model in (verdict.winner, *verdict.comparisons) for seed in model.seeds}
    assert sum(job.seed not in tested for job in ray.jobs) == 20 * len(models)
    assert {model.settings["training.learning_rate"] for model in models} == {0.004}
    assert all("training.learning_rate" in model.at_the_edge for model in models)
    assert any("beyond the edge of its range" in sentence for sentence in verdict.sentences)
    assert export(tmp_path).config.training.learning_rate == 0.004
    assert confirm(tmp_path) == verdict
    untuned = confirm(tmp_path, tuning=0)
    assert (untuned.look, untuned.winner.tuning, untuned.comparisons[0].tuning) == (2, 0, 0)


def test_the_verdict_records_the_values_that_were_really_trained(tmp_path, ray):
    verdict = confirm(searched(tmp_path, two_channels_win, search=TUNED), **BRIEFLY, tuning=2)
    reference = verdict.comparisons[0]
    tested = {seed for model in verdict.comparisons for seed in model.seeds}
    swept = [
        job.config for job in ray.jobs if routing_summary(job.config) == reference.routing and job.seed not in tested
    ]
    assert len(swept) == reference.tuning == 2
    assert reference.tried == {key: sorted({attrgetter(key)(config) for config in swept}) for key in TUNABLE}


def test_what_the_file_writes_is_not_tuned(tmp_path, ray):
    confirm(searched(tmp_path, training={"dropout": 0.25}, search={"tune": ["training.learning_rate"]}), **BRIEFLY)
    assert {job.config.training.dropout for job in ray.jobs} == {0.25}
    assert len({job.config.training.learning_rate for job in ray.jobs}) > 1


def test_a_winner_of_more_operations_meets_a_reference_that_trains_for_as_many(tmp_path, ray, quality):
    """Each channel attends for itself, which costs operations and no parameters."""
    ray.seconds = lambda job: Random(job.seed).uniform(1, 9)
    quality(lambda config: 0.1 if (config.architecture.channels, config.training.steps_per_epoch) == (1, 30) else 0.5)
    verdict = confirm(searched(tmp_path, training={"steps_per_epoch": 30}), **BRIEFLY)
    longer = by_role(verdict)["equal_time"]
    assert longer.operations == pytest.approx(verdict.winner.operations, rel=0.04)
    assert (verdict.verdict, verdict.survives_equal_time) == ("better", False)
    assert "The lead of trial 3 is no longer clear at equal compute." in verdict.lines


@pytest.mark.parametrize("sign", [1, -1])
def test_a_control_that_beats_the_winner_is_named_whatever_the_verdict(tmp_path, quality, sign):
    record = json.loads((searched(tmp_path, lambda job, *_: sign * job.trial) / "run.json").read_text())
    record["metric"]["higher_is_better"] = sign > 0
    (tmp_path / "run.json").write_text(json.dumps(record))

    def is_plain(config):
        return config.architecture.channels == 2 and config.routing.language.hidden == "per_channel"

    quality(lambda config: 0.5 + sign * 0.45 * is_plain(config))
    verdict = confirm(tmp_path, **BRIEFLY)
    plain = by_role(verdict)["plain_routing"]
    assert verdict.lines[0] == "Use trial 3, plain routing. It beat trial 3."
    assert verdict.lines[3].startswith(f"Trial 3, plain routing leads trial 3 by {abs(plain.difference):.2f}")
    assert any(note.startswith("The routing of trial 3 does harm") for note in verdict.notes)
    assert "trial 3, plain routing is ahead" in verdict._repr_html_()
    assert ("lower is better" in verdict.lines[1]) == (sign < 0)


def test_the_reference_is_labelled_with_its_own_routing(tmp_path):
    lines = []
    run = searched(tmp_path, lambda job, *_: -job.trial, routing={"attention": ["merged", "per_channel"]})
    verdict = confirm(run, **BRIEFLY, progress=lines.append)
    assert verdict.comparisons[0].routing == "1ch A:per_channel L:per_channel"
    assert "1ch A:merged" not in "".join(lines) + (run / "confirm" / "looks.json").read_text()


def test_a_config_of_ones_own_is_a_reference_and_an_edited_one_is_another(tmp_path):
    run, mine = searched(tmp_path / "run"), tmp_path / "mine.yaml"
    mine.write_text(config_yaml(load_config({"architecture": {"channels": 3}})))
    first = confirm(run, against=mine, **BRIEFLY, tuning=0)
    assert (first.comparisons[0].name, first.comparisons[0].routing[:3]) == (str(mine), "3ch")
    assert by_role(first)["baseline"].name == "up_down"
    assert confirm(run, against=mine) == first
    mine.write_text("architecture: {channels: 4}")
    assert confirm(run, against=mine).look == 2


@pytest.mark.parametrize(("rates", "tilted"), [("paper", True), ("none", False), (0.2, False)])
def test_output_dropout_that_favours_one_side_is_told(tmp_path, rates, tilted):
    sections = {"architecture": {"channels": [1, 2]}, "training": {"output_dropout": rates}}
    with collecting_notes() as before:
        check(tiny(**sections))
    verdict = confirm(searched(tmp_path, **sections), **BRIEFLY, tuning=0)
    assert len(before) == tilted
    assert any("that favours up_down" in sentence for sentence in verdict.sentences) == tilted


def test_no_shipped_space_is_tilted():
    shipped = list(Path(__file__).parents[2].glob("search_spaces/*.yaml"))
    with collecting_notes() as notes:
        for path in shipped:
            check(path)
    assert (len(shipped) > 5, notes) == (True, [])


def test_a_dry_run_tells_the_cost_and_writes_nothing(tmp_path, ray):
    files, lines = sorted(searched(tmp_path).rglob("*")), []
    cost = confirm(tmp_path, seeds=3, dry_run=True)
    assert (sorted(tmp_path.rglob("*")), ray.jobs) == (files, [])
    confirm(tmp_path, seeds=3, progress=lines.append)
    assert lines[0] == cost.sentence
    assert (cost.trainings, cost.epochs) == (len(ray.jobs), sum(job.until for job in ray.jobs))
    assert cost.seconds == pytest.approx(2 * cost.epochs, rel=0.6)
    assert confirm(tmp_path, dry_run=True).sentence == "Nothing is left to train. This is look 1."

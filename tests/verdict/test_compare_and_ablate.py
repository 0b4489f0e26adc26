import json

import pytest
from typer.testing import CliRunner

from nas_altcalc import InputError, ablate, compare, confirm, export, load_config, load_space, results
from nas_altcalc.cli import app
from nas_altcalc.space import config_yaml
from nas_altcalc.verdict.models import variants
from tests.pretend import small_data
from tests.pretend_runs import searched
from tests.support import tiny

pytestmark = pytest.mark.usefixtures("ray", "quality")


def written(path, **sections):
    path.parent.mkdir(exist_ok=True)
    path.write_text(config_yaml(load_config(tiny(**sections))))
    return path


def test_configs_that_differ_in_their_training_alone_are_compared(tmp_path, ray, quality):
    quality(lambda config: 0.1 + config.training.dropout)
    high, low, higher = (written(tmp_path / f"{rate}.yaml", training={"dropout": rate}) for rate in (0.4, 0.0, 0.8))
    arguments = ["compare", str(high), str(low), "--out", str(tmp_path / "run")]
    assert "10 trainings" in CliRunner().invoke(app, [*arguments, "--dry-run"]).stdout
    assert not (tmp_path / "run").exists()
    verdict = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    assert (verdict["verdict"], verdict["winner"]["name"], len(ray.jobs)) == ("better", "0.4", 10)
    assert verdict["sentences"][0] in CliRunner().invoke(app, arguments).stdout

    against_both = compare([high, low, higher], tmp_path / "run")
    assert [row.verdict for row in against_both.comparisons] == ["better", "worse"]
    assert (against_both.verdict, against_both.look, len(ray.jobs)) == ("worse", 2, 15)
    assert max(row.confidence for row in against_both.comparisons) == 1 - 0.005 / 2


def test_a_larger_config_meets_the_same_controls_as_a_winner(tmp_path):
    first, second = tiny(architecture={"channels": 2}), tiny()
    verdict = compare([first, second], tmp_path, seeds=3, tuning=2)
    assert [row.name for row in verdict.comparisons] == ["config 2", "config 2, widened", "config 2, equal compute"]
    assert {model.tuning for model in (verdict.winner, *verdict.comparisons)} == {2}


def test_what_a_compared_config_leaves_out_is_made_fair(tmp_path):
    first, second = tiny(architecture={"channels": 2}), tiny(training={"dropout": 0.25})
    del second["architecture"]["hidden_size"]
    verdict = compare([first, second], tmp_path, seeds=3)
    reference = verdict.comparisons[0]
    assert reference.parameters == pytest.approx(verdict.winner.parameters, rel=0.08)
    assert (reference.tuning, verdict.winner.tuning, reference.config["training"]["dropout"]) == (7, 7, 0.25)


def test_every_command_shares_a_runs_trainings_and_its_looks(tmp_path, ray):
    run = searched(tmp_path / "run")
    confirmed = confirm(run, seeds=3, finalists=1, tuning=0)
    ray.jobs, sized = [], {"architecture": confirmed.comparisons[0].config["architecture"]}
    compared = compare([export(run, trial=3).config, tiny(**sized)], run, seeds=3, tuning=0)
    assert (compared.look, compared.winner.scores, ray.jobs) == (2, confirmed.winner.scores, [])
    assert (ablate(run, seeds=3).look, len(ray.jobs)) == (3, 6)
    assert export(run).confirmed
    assert confirm(run) == confirmed


def test_a_bad_comparison_trains_nothing(tmp_path, ray):
    one, same = written(tmp_path / "a" / "best.yaml"), written(tmp_path / "b" / "best.yaml", training={"seed": 4})
    other_data = tiny(data=small_data(tmp_path / "small.h5"), architecture={"channels": 2})
    for configs, out, message in [
        ([one], "run", "two configs or more"),
        ([one, same], "run", "the same model"),
        ([one, other_data], "run", "different data"),
        (["up_down", "nttud_v1"], "run", "data"),
        ([one, "up_down"], "a", "not empty"),
        ([other_data, "up_down"], searched(tmp_path / "searched"), "not the data"),
    ]:
        with pytest.raises(InputError, match=message):
            compare(configs, tmp_path / out)
    assert (ray.jobs, (tmp_path / "run").exists()) == ([], False)


def test_an_ablation_tells_the_choice_that_matters_from_the_one_that_does_not(tmp_path, quality):
    quality(lambda config: 0.7 if config.routing.language.hidden == "from_attention" else 0.2)
    verdict = ablate(run := searched(tmp_path))
    outcomes = {row.name: row.verdict for row in verdict.comparisons}
    assert outcomes == {"channels: 1": "no_clear_difference", "language: per_channel": "better"}
    assert "Its `language: from_attention` earns its place" in CliRunner().invoke(app, ["ablate", str(run)]).stdout
    assert not export(run).confirmed
    with pytest.raises(InputError, match="no choice to put back"):
        ablate(run, trial=0)


def test_a_choice_takes_along_those_that_need_it_and_an_idle_one_is_skipped():
    routing = {"language": {"hidden": ["per_channel", "circular"], "cell": "ring"}, "merge": ["sum", "mean"]}
    space = load_space(tiny(architecture={"joint_lstm": [False, True]}, routing=routing))
    winner = space.config(
        {"architecture.joint_lstm": True, "routing.language.hidden": "circular", "routing.merge": "mean"}
    )
    assert [variant.name for variant in variants(space, winner, space.baseline("up_down"))] == [
        "joint_lstm: false, language.hidden: per_channel",
        "language.hidden: per_channel",
    ]


def test_the_order_and_the_names_of_rivals_change_nothing(tmp_path, ray, quality):
    """The third config is ahead only with as much compute as the first."""

    def merit(config):
        is_long_gru = config.architecture.cell == "gru" and config.training.steps_per_epoch > 3
        return 0.5 if config.architecture.channels == 2 else 0.9 if is_long_gru else 0.1

    quality(merit)
    first = written(tmp_path / "a.yaml", architecture={"channels": 2})
    second, third = written(tmp_path / "b.yaml"), written(tmp_path / "c.yaml", architecture={"cell": "gru"})
    one, other = (
        compare([first, *rivals], tmp_path / name) for name, rivals in [("x", [second, third]), ("y", [third, second])]
    )
    assert one.lines[0] == other.lines[0] == "Use c, equal compute. It beat a."
    assert export(tmp_path / "x").config.architecture.cell == "gru"
    trained = len(ray.jobs)
    assert compare([first, third, second], tmp_path / "x").as_json() | {"comparisons": 0} == other.as_json() | {
        "comparisons": 0
    }

    texts = second.read_text(), third.read_text()
    third.write_text(texts[0])
    second.write_text(texts[1])
    swapped = compare([first, second, third], tmp_path / "x")
    assert (swapped.lines[0], swapped.look, len(ray.jobs)) == ("Use b, equal compute. It beat a.", 1, trained)
    assert swapped.comparisons[0].config["architecture"]["cell"] == "gru"


@pytest.mark.parametrize("order", [1, -1])
def test_a_presets_name_means_its_wiring(tmp_path, order):
    mine = written(tmp_path / "mine.yaml", architecture={"channels": 2, "hidden_size": 24})
    verdict = compare([mine, "up_down", "transformer"][::order], tmp_path / "run", seeds=3, tuning=0)
    models = [verdict.winner, *verdict.comparisons[:2]]
    assert [model.parameters for model in models] == pytest.approx([verdict.winner.parameters] * 3, rel=0.25)
    assert {(model.epochs, model.config["training"]["batch_size"]) for model in models} == {
        (2, load_config(mine).training.batch_size)
    }


def test_presets_alone_meet_at_the_default_settings(tmp_path):
    settings = {"architecture.embedding_size": 8, "training.epochs": 1}
    verdict = compare(["nttud_v1", "up_down"], tmp_path, data="demo", overrides=settings, seeds=3, tuning=0)
    assert verdict.comparisons[0].parameters == pytest.approx(verdict.winner.parameters, rel=0.02)
    assert verdict.winner.config["architecture"]["hidden_size"] == load_config({}).architecture.hidden_size


def test_an_ablation_keeps_the_scale_the_seeds_and_the_advice_of_its_verdict(tmp_path):
    run = searched(tmp_path, final={"training": {"epochs": 4}}, search={"tune": ["training.dropout"]})
    verdict = confirm(
        run, trial=next(row["number"] for row in results(run) if "2ch" in row["routing"]), final=True, seeds=4, tuning=2
    )
    ablated = ablate(run)
    assert (ablated.winner.scores, ablated.winner.epochs, ablated.lines[0]) == (
        verdict.winner.scores,
        4,
        verdict.lines[0],
    )
    assert ablate(run, final=True).look == ablated.look
    assert ablate(run, final=False, seeds=3).winner.epochs == 2
    assert ablate(run, final=True, overrides={"training.epochs": 3}, seeds=3).winner.epochs == 3


def test_a_stored_comparison_without_its_statistics_is_widened_like_a_new_one(tmp_path, quality):
    quality(lambda config: 0.2 + 0.2 * config.architecture.channels)
    configs, data = [tiny(architecture={"channels": 2}), tiny()], ["demo", small_data(tmp_path / "small.h5")]
    new = compare(configs, tmp_path / "out", data=data, seeds=3, tuning=2)
    for path in tmp_path.glob("out/*/confirm/looks.json"):
        stored = json.loads(path.read_text()) | {"format_version": 2}
        for row in stored["looks"][0]["verdict"]["comparisons"]:
            del row["statistics"]
        path.write_text(json.dumps(stored))
    assert compare(configs, tmp_path / "out", data=data) == new

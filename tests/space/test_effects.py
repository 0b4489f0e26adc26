"""A key that changes no model is refused, unless a program stored it."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nas_altcalc import InputError, load_config, load_model, load_space, results, search, train
from nas_altcalc.routing import Config, Impossible, candidate_key
from nas_altcalc.space import config_yaml
from nas_altcalc.space.loading import load_configs
from nas_altcalc.space.overlay import with_value
from tests.standalone.test_export import pairs  # noqa: F401
from tests.support import run_command, tiny

OTHER_VALUES = {
    **{"architecture.channels": 2, "architecture.joint_lstm": True, "architecture.feedback": False},
    **{"architecture.cell": "gru", "architecture.residual": True, "architecture.decoder": "single"},
    **{"architecture.layers": 3, "architecture.context": "aoa", "architecture.aoa_gate": True},
    **{"architecture.attention_kind": "multi_head", "architecture.attention_heads": 4, "architecture.norm": "pre"},
    **{"architecture.attention_size": 5, "architecture.refiner": "aoa", "architecture.refiner_layers": 2},
    **{"routing.attention.hidden": "merged", "routing.attention.cell": "merged", "routing.language.cell": "ring"},
    **{"routing.language.hidden": "from_attention", "routing.joint": "per_channel", "routing.merge": "mean"},
    **{"routing.gates": "none", "training.optimizer": "adamw", "training.weight_decay": 0.1},
}


def unchecked(settings):
    tree = {}
    for key, value in settings.items():
        tree = with_value(tree, key, value)
    return Config.model_validate(tree)


@settings(max_examples=80)
@given(st.lists(st.booleans(), min_size=len(OTHER_VALUES), max_size=len(OTHER_VALUES)), st.sampled_from([0, 0, 0, 1]))
def test_exactly_the_keys_that_change_no_candidate_are_refused(chosen, transformer):
    written = {key: value for (key, value), is_chosen in zip(OTHER_VALUES.items(), chosen, strict=True) if is_chosen}
    written |= {"architecture.decoder": "transformer"} if transformer else {}
    idle, refused = set(), set()
    for key in written:
        with suppress(Impossible):
            others = {other: value for other, value in written.items() if other != key}
            idle |= {key} if candidate_key(unchecked(others)) == candidate_key(unchecked(written)) else set()
    try:
        load_config(written)
    except InputError as error:
        refused = {line.split(": ")[1] for line in str(error).splitlines()}
    assert refused == idle


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"architecture.layers": [2, 3, 4]}, "depth of `decoder: transformer`"),
        ({"architecture.layers": [2, 3], "search.baselines": ["transformer"]}, "depth of"),
        ({"routing.attention": ["per_channel", "merged"]}, "one channel"),
        ({"architecture.decoder": "transformer", "routing.cell_clamp": 3}, "only the routed LSTMs"),
        ({"search.prune_factor": 3}, "`sampler: pooled`"),
        ({"search": {"sampler": "tpe", "pruner": "none", "prune_after": 2}}, "no trial is stopped"),
        ({"architecture": {"decoder": ["two_layer", "transformer"], "layers": [2, 3]}}, None),
        ({"architecture.layers": 6, "search.baselines": ["transformer"]}, None),
        ({"architecture.layers": 2}, None),
        ({"preset": "nttud_v1", "architecture.channels": 1}, None),
        ({"training.optimizer": "adamw", "final.training.weight_decay": 0.1}, None),
        ({"training": {"optimizer": "adamw", "weight_decay": {"low": 0, "high": 0.1}}}, None),
        ({"architecture": {"channels": 2, "feedback": False}, "routing.merge": ["sum", "max"]}, "only a rule can"),
        (
            {"architecture": {"channels": 2, "feedback": False}}
            | {"routing": {"merge": ["sum", "max"], "language": ["ring", "merged"]}},
            None,
        ),
    ],
)
def test_in_a_space_some_model_must_read_the_key(keys, reason):
    if reason:
        with pytest.raises(InputError, match=f"has no effect: .*{reason}"):
            load_space({"data": "demo"} | keys)
    else:
        assert load_space({"data": "demo"} | keys).distinct.count().models


def test_the_command_names_the_line(tmp_path):
    (path := tmp_path / "space.yaml").write_text("data: demo\narchitecture:\n  layers: [2, 3, 4]\n")
    assert "space.yaml:3: architecture.layers: this has no effect" in run_command("check", path, expect=2).stderr


def test_an_override_needs_an_effect_but_may_take_one_away():
    twins = {"architecture.channels": 2, "routing.merge": "max"}
    assert load_config(twins, {"architecture.channels": 1}).architecture.channels == 1
    assert len(load_configs(["up_down", "transformer"], {"architecture.layers": 3})) == 2
    with pytest.raises(InputError, match=r"--set: architecture\.layers"):
        load_configs(["up_down", "nttud_v1"], {"architecture.layers": 3})
    with pytest.raises(InputError, match=r"settings: architecture\.layers"):
        load_config({"architecture.layers": 3}, {"training.epochs": 1})


def test_a_stored_config_opens_and_an_edit_to_an_export_is_checked(tmp_path):
    config, path = load_config({"format_version": 1, "name": "best", "architecture.layers": 6}), tmp_path / "best.yaml"
    path.write_text(config_yaml(config, in_full=True))
    assert load_config(path) == config and config.architecture.layers == 6
    path.write_text(config_yaml(config))
    assert candidate_key(load_config(path)) == candidate_key(config)
    path.write_text(config_yaml(config).replace("architecture:\n", "architecture:\n  layers: 6\n"))
    with pytest.raises(InputError, match="has no effect"):
        load_config(path)


@pytest.mark.parametrize("command", [train, search])
def test_what_has_begun_with_such_keys_goes_on(command, pairs, tmp_path, caplog):  # noqa: F811
    stored = tiny(data=pairs, architecture={"layers": 6}, resources={"executor": "in_process"})
    typed = {key: value for key, value in stored.items() if key != "format_version"}
    with pytest.raises(InputError, match=r"(?s)layers: this has no effect.*max_words: .* holds sequences"):
        command(typed, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    command(stored, tmp_path / "out")
    command(typed, tmp_path / "out")
    assert "architecture.layers: this has no effect" in caplog.text
    assert load_model(tmp_path / "out") if command is train else results(tmp_path / "out")

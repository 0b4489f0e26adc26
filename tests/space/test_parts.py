import itertools
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nas_altcalc import InputError, check, describe, load_config, load_space
from nas_altcalc.routing import DataSizes, Impossible, candidate_key, count_parameters, fingerprint
from tests.support import AS_WRITTEN

ROOT = Path(__file__).parents[2]
ABLATIONS = {
    ("none", "additive", "linear"): 39_085_699,
    ("plain", "additive", "linear"): 89_486_979,
    ("aoa", "additive", "linear"): 83_170_947,
    ("none", "additive", "lstm"): 49_578_627,
    ("none", "additive", "aoa"): 41_183_875,
    ("none", "multi_head", "linear"): 41_186_434,
    ("none", "multi_head", "lstm"): 51_679_362,
    ("none", "multi_head", "aoa"): 43_284_610,
    ("aoa", "multi_head", "aoa"): 87_369_858,
}
TOO_MANY = {key: {"low": 1, "high": 16} for key in ("channels", "attention_heads", "refiner_layers")} | {
    "refiner": ["none", "plain", "aoa", "bilstm"],
    "context": ["linear", "lstm", "aoa", "lstm+aoa"],
    "norm": ["pre", "post"],
}


@pytest.mark.parametrize(
    ("preset", "words", "parameters"),
    [("nbt", 9489, 56_474_954), ("ntt", 9489, 95_299_914), ("aoanet", 10370, 87_365_762)],
)
def test_presets_have_the_published_sizes(preset, words, parameters):
    assert describe(preset, vocab_size=words, feature_size=2048).parameters == parameters


def test_the_ablation_file_holds_every_row_at_its_size():
    space = load_space(ROOT / "search_spaces" / "aoanet-ablation.yaml")
    sizes = {
        tuple(point[f"architecture.{key}"] for key in ("refiner", "attention_kind", "context")): count_parameters(
            space.config(point), DataSizes(10370, 2048)
        )
        for point in space.distinct.points()
    }
    assert {row: sizes[row] for row in ABLATIONS} == ABLATIONS
    assert ("none", "additive", "lstm+aoa") in sizes
    assert len(sizes) == check(space).models == space.search.trials


def test_each_recipe_is_a_training_of_its_own():
    configs = [load_config(path) for path in (ROOT / "recipes").glob("*.yaml")]
    assert len({(candidate_key(config), config.data) for config in configs}) == len(configs) == 16


@pytest.mark.parametrize(
    ("base", "unread"),
    [
        ({}, {"context": "aoa", "attention_heads": 4, "refiner_layers": 2, "norm": "pre"}),
        ({"decoder": "single"}, {"joint_lstm": True, "aoa_gate": True}),
        ({"attention_kind": "multi_head"}, {"attention_size": 3, "refiner_layers": 1}),
        ({"refiner": "bilstm"}, {"refiner_layers": 1, "norm": "pre"}),
    ],
)
def test_settings_that_no_part_reads_leave_the_fingerprint_alone(base, unread):
    stored = load_config({"format_version": 1, "architecture": base | unread})
    assert fingerprint(stored) == fingerprint(load_config({"architecture": base}))


def some(*values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=2, unique=True)


@settings(max_examples=25)
@given(
    st.fixed_dictionaries(
        {"channels": st.integers(1, 2), "feedback": st.booleans(), "joint_lstm": st.booleans()}
        | {"decoder": some("two_layer", "single"), "context": some("linear", "aoa"), "aoa_gate": some(False, True)}
        | {"refiner": some("none", "aoa", "bilstm"), "attention_kind": some("additive", "multi_head")}
        | {"head": some("words", "grounded"), "hidden_size": st.just([8, 12]), "attention_size": some(2, 3)}
    )
)
def test_counting_agrees_with_trying_every_combination(architecture):
    routing = {"language": ["per_channel", "merged"], "merge": ["sum", "mean"]}
    space = load_space(
        {"format_version": 1, "data": "demo", "architecture": architecture, "routing": routing} | AS_WRITTEN
    )
    every, listed = set(), set()
    for values in itertools.product(*(choice.values for choice in space.choices.values())):
        with suppress(Impossible):
            every.add(fingerprint(space.config(dict(zip(space.choices, values, strict=True)))))
    for point in space.distinct.points():
        with suppress(Impossible):
            listed.add(fingerprint(space.config(point)))
    assert (check(space).models, listed) == (len(every), every)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"architecture": {"refiner": "aoa", "hidden_size": 100}} | AS_WRITTEN,
            "multiple of `architecture.attention_heads`",
        ),
        ({"architecture": {"hidden_size": 100}, "search": {"baselines": ["aoanet"]}}, "for `aoanet`"),
        ({"architecture": {"decoder": "single"}, "routing": {"attention": "circular"}}, "`decoder: single` does not"),
        ({"architecture": {"context": "lstm+aao"}}, r"Did you mean `lstm\+aoa`"),
        ({"training": {"self_critical": {"samples": 1}}}, "self_critical.samples"),
        ({"training": {"self_critical": {"epoch": 1}}}, "Did you mean `epochs`"),
        ({"architecture": TOO_MANY}, "over the limit of 100,000"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        load_space({"data": "demo"} | settings)


def test_parts_may_be_written_as_people_write_them():
    typed = {"decoder": "Single", "context": "LSTM + AoA", "attention_kind": "Multi-Head", "refiner": "off"}
    config = load_config({"architecture": typed, "training": {"self_critical": "on"}})
    assert describe(config, vocab_size=9, feature_size=3).routing == "1ch A:per_channel single:lstm+aoa multi-head"
    assert config.training.all_epochs == 4


def test_matched_sizes_are_multiples_of_the_heads():
    settings = {
        "data": "demo",
        "architecture": {"refiner": "aoa", "hidden_size": 100},
        "search": {"match_parameters": 5e5},
    }
    size = load_space(settings).on_data(DataSizes(1000, 64)).config({}).architecture.hidden_size
    assert size % 8 == 0
    near = [load_config({"architecture": {"refiner": "aoa", "hidden_size": size + step}}) for step in (-8, 0, 8)]
    assert min(near, key=lambda config: abs(count_parameters(config, DataSizes(1000, 64)) - 5e5)) is near[1]


def test_the_presets_keep_their_fingerprints():
    assert [fingerprint(load_config(name)) for name in ("nbt", "ntt", "aoanet")] == [
        "14f82f607039",
        "7c9931c24376",
        "fc6368f3712e",
    ]
